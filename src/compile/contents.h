// What each value is to a training run, for accounts of memory and for choosing what to offload.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace plait {

// In mixed precision the fp32 master weights are part of the optimizer's state.
enum class Content : std::uint8_t { optimizer, gradients, weights, activations };

// By value, for a graph that has its optimizer.
std::vector<Content> contents_of(const Graph& graph);

}  // namespace plait
