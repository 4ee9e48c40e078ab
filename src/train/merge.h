// Adds a LoRA adapter into the weights that it adapts.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "graph/graph.h"

namespace plait {

// Fills in a parameter's elements from one of them on.
using WeightReader = std::function<void(const Parameter&, std::int64_t, std::span<float>)>;

// `read` gives every parameter of `model`, which has an adapter. The result gives those of the
// plain model, and holds one layer's adapter at a time.
WeightReader merging(const Graph& model, double scale, WeightReader read);

}  // namespace plait
