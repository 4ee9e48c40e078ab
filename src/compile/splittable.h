// Uses of a dimension that are sound on one device, and that `shard` cannot split.
#pragma once

#include "graph/graph.h"
#include "graph/mesh.h"

namespace plait {

// No built-in model has one, but a program's own may.
void require_splittable(const Graph& model, const Mesh& mesh);

}  // namespace plait
