// Keeps parts of a model as they are while the rest is trained.
#pragma once

#include <span>
#include <string>

#include "graph/graph.h"

namespace plait {

// Freezes each parameter whose name, or an alias, is one of `prefixes` or goes on from it with a
// dot. Either may leave out `base_prefix`. Refuses a prefix that names nothing.
void freeze(Graph& model, std::span<const std::string> prefixes, std::string_view base_prefix);

// Whether some batch norm reads the statistics of its batch in training.
bool has_batch_statistics(const Graph& model);

}  // namespace plait
