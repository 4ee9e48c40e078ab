// The optimizers, as bodies of the kind in element_bodies.h. A factor that is NaN skips the update.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/packs.h"
#include "kernels/dropout.h"

namespace plait::fused {

PLAIT_ANYWHERE std::uint32_t bits_of(float x) {
  std::uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

PLAIT_ANYWHERE float round_to_bf16(float x, std::uint32_t noise) {
  const std::uint32_t bits = (bits_of(x) + noise) & 0xFFFF0000U;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// One of Adam's rates. In fp32, 1 - 0.999 would lose four digits, so the host works these out.
struct Decay {
  float kept, share, log_kept;

  explicit Decay(double beta)
      : kept(static_cast<float>(beta)),
        share(static_cast<float>(1 - beta)),
        log_kept(static_cast<float>(std::log(beta))) {}

  // 1 - beta^updates
  [[nodiscard]] PLAIT_ANYWHERE float gathered(float updates) const {
    return -expm1f(updates * log_kept);
  }
};

struct AdamW {
  const float* grad;
  float* weight;
  Values exp_avg, exp_avg_sq;
  const float *factor, *rate, *update;
  Decay beta1, beta2;
  float eps, weight_decay;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    const float scale = *factor;
    const auto grads = at.load(grad);
    auto weights = at.load(weight);
    auto firsts = at.load(exp_avg);
    auto seconds = at.load(exp_avg_sq);

    const float kept = 1 - (*rate * weight_decay);
    const float step = *rate / beta1.gathered(*update);
    const float correction = 1 / sqrtf(beta2.gathered(*update));
    const std::uint64_t key = random_word(0, static_cast<std::uint64_t>(*update));
    for (int i = 0; i < At::size; ++i) {
      const float g = grads[i] * scale;
      float first = firsts[i] + ((g - firsts[i]) * beta1.share);
      float second = (beta2.kept * seconds[i]) + (beta2.share * g * g);
      weights[i] = (weights[i] * kept) - (step * first / ((sqrtf(second) * correction) + eps));

      if constexpr (At::dtype == DType::bf16) {
        const std::uint32_t both = bits_of(firsts[i]) | (bits_of(seconds[i]) >> 16U);
        const std::uint32_t noise = dropout_draw(key, both) & 0xFFFFU;
        first = round_to_bf16(first, noise);
        second = round_to_bf16(second, noise);
      }
      firsts[i] = first;
      seconds[i] = second;
    }

    if (std::isnan(scale)) return;
    at.store(weight, weights);
    at.store(exp_avg, firsts);
    at.store(exp_avg_sq, seconds);
  }
};

struct Sgd {
  const float* grad;
  float* weight;
  const float *factor, *rate;
  float weight_decay;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    if (std::isnan(*factor)) return;
    const auto grads = at.load(grad);
    const auto weights = at.load(weight);
    at.store(weight, At::make([&](int i) {
               const float decay = weight_decay == 0 ? 0 : weight_decay * weights[i];
               return weights[i] - (*rate * ((grads[i] * *factor) + decay));
             }));
  }
};

}  // namespace plait::fused
