// Adds a LoRA adapter into the weights that it adapts.
#pragma once

#include "graph/graph.h"
#include "io/tensor_set.h"

namespace plait {

// `read` gives every parameter of `model`, which has an adapter. The result gives those of the
// plain model, and holds one layer's adapter at a time.
WeightReader merging(const Graph& model, double scale, WeightReader read);

}  // namespace plait
