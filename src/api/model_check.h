// Finds the slips in a model that a program has defined, which kernels would take on trust.
#pragma once

#include "graph/graph.h"

namespace plait {

void check_dimensions(const Graph& model);

// Whether each op has operands of the ranks, sizes and types that it takes.
void check_operands(const Graph& model);

}  // namespace plait
