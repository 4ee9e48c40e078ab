// Graphs that use a model and do not train it. Their results are sums, which every rank gets.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace plait {

// The results are "loss", and for a classifier "hits": how many labels it ranks first. The
// vocabulary is split into `parts`, as by `split_head`.
Graph for_scoring(Graph model, int parts);

// The result is "logits" [batch, vocab], at the position that the input "pick" has for each row.
// A decoder's attention keeps `length` keys and values between runs, so a run needs only the new
// tokens. They go at the input "start", and spans count from the start of the cache. An encoder's
// output is kept too, so after the first run its rows should be empty.
Graph for_generation(Graph model, std::int64_t length);

}  // namespace plait
