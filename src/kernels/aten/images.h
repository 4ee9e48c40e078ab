// The plain kernels of the ops on images.
#pragma once

#include "kernels/aten/operands.h"

namespace plait::plain {

// ATen's order of dimensions, over the same memory, and back.
inline at::Tensor channels_first(const at::Tensor& x) { return x.permute({0, 3, 1, 2}); }
inline at::Tensor channels_last(const at::Tensor& x) { return x.permute({0, 2, 3, 1}); }

// convolution.cpp
void convolution(Operands& op);
void convolution_input_grad(Operands& op);
void convolution_weight_grad(Operands& op);
void max_pool(Operands& op);
void max_pool_grad(Operands& op);
void mean_pool(Operands& op);
void mean_pool_grad(Operands& op);
void edges(Operands& op);
void edges_grad(Operands& op);

// batch_norm.cpp
void batch_norm(Operands& op);
void batch_norm_grad(Operands& op);
void moments(Operands& op);
void normalize(Operands& op);
void normalize_sums(Operands& op);
void normalize_grad(Operands& op);
void statistics_step(Operands& op);

// patches.cpp
void as_tokens(Operands& op);
void as_tokens_grad(Operands& op);
void take(Operands& op);
void take_grad(Operands& op);

}  // namespace plait::plain
