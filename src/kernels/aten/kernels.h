// The plain kernels: every op of docs/ops.md in ATen, for any device and type. They are the
// fallback for the tuned kernels, and the reference against which those are tested.
#pragma once

#include <functional>
#include <string_view>

#include "kernels/aten/operands.h"

namespace plait::plain {

// Kernels may write through `out` but leave the vectors alone; ATen's `_out` forms need them
// mutable.
using Kernel = void (*)(Operands&);

// Fails if there is no such op.
Kernel find_kernel(std::string_view op);

// Runs a kernel outside autograd, and turns ATen's errors into Plait's.
void run(const std::function<void(Operands&)>& kernel, std::string_view op, const Call& call,
         at::Device device);

// elementwise.cpp
void copy(Operands& op);
void add(Operands& op);
void sum(Operands& op);
void scale(Operands& op);
void unstack(Operands& op);
void stack(Operands& op);
void activate(Operands& op);
void activate_grad(Operands& op);
void gate(Operands& op);
void gate_grad(Operands& op);

// layers.cpp
void layer_norm(Operands& op);
void layer_norm_grad(Operands& op);
void rms_norm(Operands& op);
void rms_norm_grad(Operands& op);
void embedding(Operands& op);
void embedding_grad(Operands& op);
void rope(Operands& op);

// dropout.cpp
void dropout(Operands& op);
void nested_dropout(Operands& op);
void uniform(Operands& op);

// imported.cpp
void aten(Operands& op);
void aten_grad(Operands& op);
void sum_loss(Operands& op);

// attention.cpp
void attention(Operands& op);
void attention_grad(Operands& op);
void merge_attention(Operands& op);

// products.cpp
void matmul(Operands& op);
void head_loss(Operands& op);
void hits(Operands& op);
void log_sum_exp(Operands& op);
void cross_entropy(Operands& op);

// y = addend + a b, where `addend` is undefined, a row, or y itself. y has the type of a or is
// fp32. All three are matrices, or batches of them.
void multiply(at::Tensor y, const at::Tensor& a, const at::Tensor& b, const at::Tensor& addend);

// optimizer.cpp
void total(Operands& op);
void clip(Operands& op);
void adamw(Operands& op);
void sgd(Operands& op);

}  // namespace plait::plain
