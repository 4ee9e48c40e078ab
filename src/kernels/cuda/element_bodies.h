// The bodies of kernels whose threads do not meet. Each is called once for every item below
// `items()`, in any order. docs/ops.md defines the ops.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "kernels/cuda/packs.h"
#include "kernels/dropout.h"

namespace plait::fused {

enum class Activation : std::uint8_t { gelu, gelu_tanh, relu, silu, tanh };

// A function and its derivative. All of them pass a NaN on.
struct Curve {
  float value;
  float slope;
};

// x σ(u), given u and its derivative.
PLAIT_ANYWHERE Curve self_gated(float x, float u, float du) {
  const float open = 1 / (1 + expf(-u));
  return {.value = x * open, .slope = open + (x * open * (1 - open) * du)};
}

PLAIT_ANYWHERE Curve curve(Activation kind, float x) {
  constexpr auto density = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  constexpr float linear = 4 * density;
  constexpr float cubic = linear * 0.044715F;

  switch (kind) {
    case Activation::gelu: {
      const float below = erfcf(-x / std::numbers::sqrt2_v<float>) / 2;
      return {.value = x * below, .slope = below + (x * density * expf(-x * x / 2))};
    }
    case Activation::gelu_tanh:
      return self_gated(x, x * (linear + (cubic * x * x)), linear + (3 * cubic * x * x));
    case Activation::relu: return x <= 0 ? Curve{0, 0} : Curve{x, 1};
    case Activation::silu: return self_gated(x, x, 1);
    default: return {.value = tanhf(x), .slope = 1 - (tanhf(x) * tanhf(x))};
  }
}

struct Gate {
  Activation kind;
  Values g, x, y;
  std::int64_t count;

  [[nodiscard]] std::int64_t items() const { return pack_count(count); }

  PLAIT_ANYWHERE void operator()(std::int64_t item) const {
    const Spot at(item, count);
    const Pack gates = at.load(g);
    const Pack inputs = at.load(x);
    at.store(y, pack_of([&](int i) { return curve(kind, gates[i]).value * inputs[i]; }));
  }
};

struct GateGrad {
  Activation kind;
  Values dy, g, x, dg, dx;
  std::int64_t count;

  [[nodiscard]] std::int64_t items() const { return pack_count(count); }

  PLAIT_ANYWHERE void operator()(std::int64_t item) const {
    const Spot at(item, count);
    const Pack upstream = at.load(dy);
    Pack gates = at.load(g);
    Pack inputs = at.load(x);
    for (int i = 0; i < pack_size; ++i) {
      const Curve opening = curve(kind, gates[i]);
      gates[i] = upstream[i] * inputs[i] * opening.slope;
      inputs[i] = upstream[i] * opening.value;
    }
    at.store(dg, gates);
    at.store(dx, inputs);
  }
};

// An item is a pack of one token's angles, which serve all of its heads.
struct Rope {
  Values x, y, frequencies;
  const std::int64_t* positions;
  std::int64_t tokens, heads, half;
  float cosine_scale, sine_scale;

  [[nodiscard]] std::int64_t items() const { return tokens * pack_count(half); }

  PLAIT_ANYWHERE void operator()(std::int64_t item) const {
    const std::int64_t token = item / pack_count(half);
    const Spot at(item % pack_count(half), half);
    const auto position = static_cast<float>(positions[token]);
    const Pack turns = at.load(frequencies);
    const Pack cosines = pack_of([&](int i) { return cosf(position * turns[i]) * cosine_scale; });
    const Pack sines = pack_of([&](int i) { return sinf(position * turns[i]) * sine_scale; });

    for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
      const std::int64_t first = row * 2 * half;
      const Pack low = at.load(x + first);
      const Pack high = at.load(x + (first + half));
      at.store(y + first,
               pack_of([&](int i) { return (low[i] * cosines[i]) - (high[i] * sines[i]); }));
      at.store(y + (first + half),
               pack_of([&](int i) { return (high[i] * cosines[i]) + (low[i] * sines[i]); }));
    }
  }
};

// The first half of the gradients of a norm's weight and bias: their sums over groups of rows.
// Unlike atomic additions, this rounds alike on every run.
struct NormWeightGrad {
  static constexpr std::int64_t group_rows = 16;

  Values dy, x;
  const float* mean;  // null for RMS norm, as `db_parts` is
  const float* rstd;
  Values dw_parts, db_parts;  // [groups, width]
  std::int64_t rows, width;

  [[nodiscard]] std::int64_t groups() const { return (rows + group_rows - 1) / group_rows; }
  [[nodiscard]] std::int64_t items() const { return groups() * pack_count(width); }

  PLAIT_ANYWHERE void operator()(std::int64_t item) const {
    const std::int64_t group = item / pack_count(width);
    const Spot at(item % pack_count(width), width);
    Pack dw{};
    Pack db{};
    for (std::int64_t row = group * group_rows; row < (group + 1) * group_rows && row < rows;
         ++row) {
      const Pack upstream = at.load(dy + (row * width));
      const Pack inputs = at.load(x + (row * width));
      const float center = mean != nullptr ? mean[row] : 0;
      for (int i = 0; i < pack_size; ++i) {
        dw[i] += upstream[i] * (inputs[i] - center) * rstd[row];
        db[i] += upstream[i];
      }
    }
    at.store(dw_parts + (group * width), dw);
    if (db_parts) at.store(db_parts + (group * width), db);
  }
};

struct AdamWCoefficients {
  float kept, step, correction;
  std::uint64_t key;
};

// Works them out in fp64, as PyTorch does. That is slow on a GPU, so one thread does it for all.
struct PrepareAdamW {
  const float* rate;
  const float* update;
  double beta1, beta2, weight_decay;
  AdamWCoefficients* coefficients;

  [[nodiscard]] static std::int64_t items() { return 1; }

  PLAIT_ANYWHERE void operator()(std::int64_t /*item*/) const {
    const double number = *update;
    *coefficients = {.kept = static_cast<float>(1 - (*rate * weight_decay)),
                     .step = static_cast<float>(*rate / (1 - pow(beta1, number))),
                     .correction = static_cast<float>(1 / sqrt(1 - pow(beta2, number))),
                     .key = random_word(0, static_cast<std::uint64_t>(number))};
  }
};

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

struct AdamW {
  Values grad, weight, exp_avg, exp_avg_sq;
  const float* factor;
  const AdamWCoefficients* coefficients;
  float first_share, second_share, beta2, eps;  // a share is 1 - beta
  std::int64_t count;

  [[nodiscard]] std::int64_t items() const { return pack_count(count); }

  PLAIT_ANYWHERE void operator()(std::int64_t item) const {
    const float scale = *factor;
    if (std::isnan(scale)) return;

    const AdamWCoefficients c = *coefficients;
    const Spot at(item, count);
    const Pack grads = at.load(grad);
    Pack weights = at.load(weight);
    Pack firsts = at.load(exp_avg);
    Pack seconds = at.load(exp_avg_sq);
    for (int i = 0; i < pack_size; ++i) {
      const float g = grads[i] * scale;
      float first = firsts[i] + ((g - firsts[i]) * first_share);
      float second = (beta2 * seconds[i]) + (second_share * g * g);
      weights[i] =
          (weights[i] * c.kept) - (c.step * first / ((sqrtf(second) * c.correction) + eps));

      if (exp_avg.dtype == DType::bf16) {
        const std::uint32_t both = bits_of(firsts[i]) | (bits_of(seconds[i]) >> 16U);
        const std::uint32_t noise = dropout_draw(c.key, both) & 0xFFFFU;
        first = round_to_bf16(first, noise);
        second = round_to_bf16(second, noise);
      }
      firsts[i] = first;
      seconds[i] = second;
    }
    at.store(weight, weights);
    at.store(exp_avg, firsts);
    at.store(exp_avg_sq, seconds);
  }
};

}  // namespace plait::fused
