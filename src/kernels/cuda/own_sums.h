// The host's side of the sums in sum_bodies.h.
#pragma once

#include <cstddef>

#include "kernels/aten/operands.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {

// Gives the op's first output the sum of the fp32 elements of `x`, or of their squares.
void sum_elements(const plain::Operands& op, const at::Tensor& x, bool squared,
                  const Launch& launch);

// Gives the op's outputs from `first` on the sums of `body`: the weight's if it has an `x`, and
// then the bias's if an output is left. It chooses the body's lines and parts itself.
void sum_columns(const plain::Operands& op, std::size_t first, SumColumns body,
                 const Launch& launch);

void embedding_grad(plain::Operands& op, const Launch& launch);

}  // namespace plait::fused
