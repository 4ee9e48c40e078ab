// Copies, sums and activations.
#include <ATen/ops/add.h>
#include <ATen/ops/clamp_min.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/tanh.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/threshold_backward.h>

#include <array>

#include "base/activation.h"
#include "base/error.h"
#include "kernels/aten/kernels.h"

namespace plait::plain {
namespace {

using Input = const at::Tensor&;
using Output = at::Tensor&;

struct Nonlinearity {
  void (*forward)(Output y, Input x);
  void (*backward)(Output dx, Input dy, Input x);
};

// In the order of `Activation`.
constexpr std::array<Nonlinearity, activation_names.size()> nonlinearities{{
    {[](Output y, Input x) { at::gelu_out(y, x); },
     [](Output dx, Input dy, Input x) { at::gelu_backward_out(dx, dy, x); }},
    {[](Output y, Input x) { at::gelu_out(y, x, "tanh"); },
     [](Output dx, Input dy, Input x) { at::gelu_backward_out(dx, dy, x, "tanh"); }},
    {[](Output y, Input x) { at::clamp_min_out(y, x, 0); },
     [](Output dx, Input dy, Input x) { at::threshold_backward_out(dx, dy, x, 0); }},
    {[](Output y, Input x) { at::silu_out(y, x); },
     [](Output dx, Input dy, Input x) { at::silu_backward_out(dx, dy, x); }},
    {[](Output y, Input x) { at::tanh_out(y, x); },
     [](Output dx, Input dy, Input x) { dx.copy_(at::tanh_backward(wide(dy), wide(x).tanh())); }},
}};

const Nonlinearity& nonlinearity(const Operands& op) {
  const std::string& kind = op.attributes.word("kind");
  if (const auto known = parse_activation(kind)) return nonlinearities.at(static_cast<int>(*known));
  fail("the activation '{}' has no kernel; docs/ops.md lists those that do", kind);
}

}  // namespace

void copy(Operands& op) { op.store(0, op.in[0]); }

void add(Operands& op) { at::add_out(op.out[0], op.in[0], op.in[1]); }

void sum(Operands& op) {
  op.store(0, op.in[0].view({-1, op.out[0].numel()}).sum(0, /*keepdim=*/false, at::kFloat));
}

void scale(Operands& op) { at::mul_out(op.out[0], op.in[0], op.attributes.number("factor")); }

void unstack(Operands& op) {
  const std::int64_t dim = op.attributes.integer("dim");
  for (std::int64_t i = 0; i < op.out.size(); ++i) op.out[i].copy_(op.in[0].select(dim, i));
}

void stack(Operands& op) {
  const std::int64_t dim = op.attributes.integer("dim");
  for (std::int64_t i = 0; i < op.in.size(); ++i) op.out[0].select(dim, i).copy_(op.in[i]);
}

void activate(Operands& op) { nonlinearity(op).forward(op.out[0], op.in[0]); }

void activate_grad(Operands& op) { nonlinearity(op).backward(op.out[0], op.in[0], op.in[1]); }

void gate(Operands& op) {
  nonlinearity(op).forward(op.out[0], op.in[0]);
  op.out[0].mul_(op.in[1]);
}

void gate_grad(Operands& op) {
  const auto& [dy, g, x] = std::tie(op.in[0], op.in[1], op.in[2]);
  const auto& [dg, dx] = std::tie(op.out[0], op.out[1]);

  // dx comes first, because dg may overwrite dy.
  nonlinearity(op).forward(dx, g);
  dx.mul_(dy);
  at::mul_out(dg, dy, x);
  nonlinearity(op).backward(dg, dg, g);
}

}  // namespace plait::plain
