// Clipping and the optimizers. A step is skipped on the device, so the host never waits to decide.
#include <ATen/ops/ones_like.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <limits>

#include "base/kernel_sizes.h"
#include "kernels/aten/dropout.h"
#include "kernels/aten/kernels.h"

namespace plait::plain {
namespace {

void commit(at::Tensor& state, const at::Tensor& next, const at::Tensor& factor) {
  at::where_out(state, factor.isnan(), state, next);
}

// docs/ops.md defines the noise, under `adamw`.
at::Tensor rounding_noise(const at::Tensor& first, const at::Tensor& second,
                          const at::Tensor& update) {
  const at::Tensor number = update.to(at::kLong).view({1});
  const at::Tensor both =
      wide(first).view(at::kInt) | wide(second).view(at::kInt).bitwise_right_shift(16);
  return dropout_draws(random_words(number.new_zeros({1}), number), both).bitwise_and_(0xFFFF);
}

at::Tensor round_to_bf16(const at::Tensor& x, const at::Tensor& noise) {
  return (x.view(at::kInt) + noise).bitwise_and_(-0x10000).view(at::kFloat).to(at::kBFloat16);
}

void adamw_on(const Operands& op, std::int64_t begin, std::int64_t count) {
  const auto slice = [&](const at::Tensor& all) { return all.flatten().narrow(0, begin, count); };
  at::Tensor weight = slice(op.out[0]);
  at::Tensor exp_avg = slice(op.out[1]);
  at::Tensor exp_avg_sq = slice(op.out[2]);
  const at::Tensor& factor = op.in[1];
  const at::Tensor grad = slice(op.in[0]) * factor;
  const double beta1 = op.attributes.number("beta1");
  const double beta2 = op.attributes.number("beta2");

  const at::Tensor first = wide(exp_avg).lerp(grad, 1 - beta1);
  const at::Tensor second = (wide(exp_avg_sq) * beta2).addcmul_(grad, grad, 1 - beta2);
  const bool rounds = exp_avg.scalar_type() == at::kBFloat16;
  const at::Tensor noise = rounds ? rounding_noise(exp_avg, exp_avg_sq, op.in[3]) : at::Tensor();
  commit(exp_avg, rounds ? round_to_bf16(first, noise) : first, factor);
  commit(exp_avg_sq, rounds ? round_to_bf16(second, noise) : second, factor);

  // PyTorch works these out in double, and 1 - 0.999 would lose four digits in fp32.
  const at::Tensor rate = op.in[2].to(at::kDouble);
  const at::Tensor update = op.in[3].to(at::kDouble);
  const at::Tensor decay = wide(1 - rate * op.attributes.number("weight_decay"));
  const at::Tensor step_size = wide(rate / (1 - at::pow(beta1, update)));
  const at::Tensor correction = wide((1 - at::pow(beta2, update)).sqrt());

  const at::Tensor spread = second.sqrt().div_(correction).add_(op.attributes.number("eps"));
  commit(weight, (weight * decay).addcdiv_(first * step_size, spread, -1), factor);
}

}  // namespace

void total(Operands& op) {
  op.store(0, (op.attributes.flag("squared") ? op.in[0].square() : op.in[0]).sum());
}

void clip(Operands& op) {
  const auto& [squares, loss, loss_scale] = std::tie(op.in[0], op.in[1], op.in[2]);
  const double limit = op.attributes.number("limit");

  const at::Tensor norm = squares.sqrt() / loss_scale;
  const at::Tensor shrink = limit > 0 ? (limit / (norm + 1e-6)).clamp_max(1) : at::ones_like(norm);
  const at::Tensor finite = norm.isfinite() & loss.isfinite();

  op.store(0, norm);
  op.store(1, (shrink / loss_scale).masked_fill_(~finite, std::numeric_limits<float>::quiet_NaN()));
}

void adamw(Operands& op) {
  const std::int64_t count = op.in[0].numel();
  const std::int64_t step = adamw_slice(count);
  for (std::int64_t begin = 0; begin < count; begin += step)
    adamw_on(op, begin, std::min(step, count - begin));
}

void sgd(Operands& op) {
  const auto& [grad, factor, rate] = std::tie(op.in[0], op.in[1], op.in[2]);
  at::Tensor& weight = op.out[0];
  const at::Tensor direction = grad * factor;
  if (const double decay = op.attributes.number("weight_decay"); decay != 0)
    direction.add_(weight, decay);  // a weight may be infinite
  commit(weight, weight - direction.mul_(rate), factor);
}

}  // namespace plait::plain
