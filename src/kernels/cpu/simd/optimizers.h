// The optimizers' steps, each in one pass over memory.

#include <cmath>

#include "kernels/cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// docs/ops.md defines the noise, under `adamw`.
HWY_INLINE WordVector rounding_noise(Vector first, Vector second, std::uint64_t key) {
  const WordVector both =
      hn::Or(hn::BitCast(Words(), first), hn::ShiftRight<16>(hn::BitCast(Words(), second)));
  return hn::And(dropout_draws(key, both), hn::Set(Words(), 0xFFFFU));
}

HWY_INLINE Vector round_to_bf16(Vector x, WordVector noise) {
  return hn::BitCast(Floats(),
                     hn::And(hn::BitCast(Words(), x) + noise, hn::Set(Words(), 0xFFFF0000U)));
}

inline void adamw(Context& context, const Call& call) {
  const float factor = *call.inputs[1].as<float>();
  if (std::isnan(factor)) return;

  auto* grad = call.inputs[0].as<float>();
  auto* weight = call.outputs[0].as<float>();
  const Elements exp_avg = call.outputs[1];
  const Elements exp_avg_sq = call.outputs[2];

  // As in PyTorch, the coefficients are worked out in fp64 and then rounded.
  const double rate = *call.inputs[2].as<float>();
  const double update = *call.inputs[3].as<float>();
  const double beta1 = call.attributes.number("beta1");
  const double beta2 = call.attributes.number("beta2");
  const Vector eps = splat(call.attributes.number("eps"));
  const Vector kept = splat(1 - (rate * call.attributes.number("weight_decay")));
  const Vector first_share = splat(1 - beta1);
  const Vector second_share = splat(1 - beta2);
  const Vector second_kept = splat(beta2);
  const Vector step = splat(rate / (1 - std::pow(beta1, update)));
  const Vector correction = splat(1 / std::sqrt(1 - std::pow(beta2, update)));
  const std::uint64_t key = random_word(0, static_cast<std::uint64_t>(update));

  for_lanes(context.team, call.inputs[0].count(), [&](Lanes at) {
    const Vector g = at.load(grad) * splat(factor);
    const Vector old_first = at.load(exp_avg);
    const Vector old_second = at.load(exp_avg_sq);
    Vector first = hn::MulAdd(g - old_first, first_share, old_first);
    Vector second = hn::MulAdd(second_share * g, g, second_kept * old_second);
    const Vector direction = first / hn::MulAdd(hn::Sqrt(second), correction, eps);
    at.store(weight, hn::NegMulAdd(step, direction, at.load(weight) * kept));

    if (exp_avg.dtype == DType::bf16) {
      const WordVector noise = rounding_noise(old_first, old_second, key);
      first = round_to_bf16(first, noise);
      second = round_to_bf16(second, noise);
    }
    at.store(exp_avg, first);
    at.store(exp_avg_sq, second);
  });
}

inline void sgd(Context& context, const Call& call) {
  const float factor = *call.inputs[1].as<float>();
  if (std::isnan(factor)) return;

  auto* grad = call.inputs[0].as<float>();
  auto* weight = call.outputs[0].as<float>();
  const float rate = *call.inputs[2].as<float>();
  const auto decay = static_cast<float>(call.attributes.number("weight_decay"));

  for_lanes(context.team, call.inputs[0].count(), [=](Lanes at) {
    const Vector w = at.load(weight);
    Vector g = at.load(grad) * splat(factor);
    if (decay != 0) g = hn::MulAdd(w, splat(decay), g);  // a weight may be infinite
    at.store(weight, hn::NegMulAdd(splat(rate), g, w));
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
