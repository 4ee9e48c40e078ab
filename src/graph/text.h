// A graph as text, which people read and tests write. Parsing what was printed gives the same
// graph.
//
//   parameter "wte.weight" [257 8] init(0 0.02 -1) alias("lm_head.weight")
//   value %0 int64[batch=4@dp seq=16] "tokens"
//   value %1 fp32[vocab=257@tp embed=8] "weight" run of(0)
//   forward block(0):
//     0: %2 fp32[batch=4@dp seq=16 embed=8] partial(tp) = embedding(%0 %1) {padding_row=-1}
//   result "loss" %9
//
// Inputs and state are declared first, and any other value where it is first written.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "graph/scanner.h"

namespace plait {

constexpr std::array<std::string_view, 5> phase_names = {"prepare", "forward", "backward", "weight",
                                                         "update"};
constexpr std::array<std::string_view, 4> lifetime_names = {"micro_batch", "step", "sum", "run"};

std::string to_text(const Graph& graph);

// Stops at the first line that is not part of a graph.
Graph parse_graph(Scanner& scanner);

Graph parse_graph(std::string_view text);

}  // namespace plait
