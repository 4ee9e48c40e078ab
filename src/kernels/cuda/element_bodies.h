// The bodies of kernels whose threads do not meet. Each is called once, in any order, for every
// spot among `count` elements, or in each of `lines` lines of `width`. docs/ops.md defines the ops.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "base/activation.h"
#include "kernels/cuda/packs.h"

namespace plait::fused {

// A function and its derivative. All of them pass a NaN on.
struct Curve {
  float value;
  float slope;
};

// x σ(u), given u and its derivative.
PLAIT_ANYWHERE Curve self_gated(float x, float u, float du) {
  const float open = quick_inverse(1 + quick_exp(-u));
  return {.value = x * open, .slope = open + (x * open * (1 - open) * du)};
}

PLAIT_ANYWHERE Curve curve(Activation kind, float x) {
  constexpr auto density = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  constexpr auto root_half = static_cast<float>(1 / std::numbers::sqrt2);
  constexpr float linear = 4 * density;
  constexpr float cubic = linear * 0.044715F;

  switch (kind) {
    case Activation::gelu: {
      const float below = (1 + erff(x * root_half)) / 2;
      return {.value = x * below, .slope = below + (x * density * quick_exp(-x * x / 2))};
    }
    case Activation::gelu_tanh:
      return self_gated(x, x * (linear + (cubic * x * x)), linear + (3 * cubic * x * x));
    case Activation::relu: return x <= 0 ? Curve{0, 0} : Curve{x, 1};
    case Activation::silu: return self_gated(x, x, 1);
    default: return {.value = tanhf(x), .slope = 1 - (tanhf(x) * tanhf(x))};
  }
}

// Branches once for a whole pack, so that its elements' arithmetic can overlap.
template <std::size_t size>
PLAIT_ANYWHERE std::array<Curve, size> curves(Activation kind, const std::array<float, size>& x) {
  const auto all = [&](Activation known) {
    std::array<Curve, size> result{};
    for (std::size_t i = 0; i < size; ++i) result[i] = curve(known, x[i]);
    return result;
  };
  switch (kind) {
    case Activation::gelu: return all(Activation::gelu);
    case Activation::gelu_tanh: return all(Activation::gelu_tanh);
    case Activation::relu: return all(Activation::relu);
    case Activation::silu: return all(Activation::silu);
    default: return all(Activation::tanh);
  }
}

struct Activate {
  Activation kind;
  Values x, y;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    const auto active = curves(kind, at.load(x));
    at.store(y, At::make([&](int i) { return active[i].value; }));
  }
};

struct ActivateGrad {
  Activation kind;
  Values dy, x, dx;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    const auto upstream = at.load(dy);
    const auto active = curves(kind, at.load(x));
    at.store(dx, At::make([&](int i) { return upstream[i] * active[i].slope; }));
  }
};

struct Gate {
  Activation kind;
  Values g, x, y;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    const auto inputs = at.load(x);
    const auto opening = curves(kind, at.load(g));
    at.store(y, At::make([&](int i) { return opening[i].value * inputs[i]; }));
  }
};

struct GateGrad {
  Activation kind;
  Values dy, g, x, dg, dx;
  std::int64_t count;

  template <typename At>
  PLAIT_ANYWHERE void operator()(At at) const {
    const auto upstream = at.load(dy);
    const auto inputs = at.load(x);
    const auto opening = curves(kind, at.load(g));
    at.store(dg, At::make([&](int i) { return upstream[i] * inputs[i] * opening[i].slope; }));
    at.store(dx, At::make([&](int i) { return upstream[i] * opening[i].value; }));
  }
};

// Moves [lines / pieces, pieces, width] to or from that many arrays of [lines / pieces, width].
struct Restack {
  static constexpr std::size_t most_pieces = 4;

  Values whole;
  std::array<Values, most_pieces> piece;
  int pieces;
  bool joins;
  std::int64_t lines, width;

  template <typename At>
  PLAIT_ANYWHERE void operator()(std::int64_t line, At at) const {
    const Values together = whole + (line * width);
    const Values apart = piece[line % pieces] + (line / pieces * width);
    at.store(joins ? together : apart, at.load(joins ? apart : together));
  }
};

// A line is a token, and a spot has some of its angles, which serve all of its heads.
struct Rope {
  static constexpr std::size_t most_angles = 256;

  Values x, y;
  const std::int64_t* positions;
  std::int64_t heads;
  float cosine_scale, sine_scale;
  std::int64_t lines, width;                   // the width is half of a head
  std::array<float, most_angles> frequencies;  // as part of the launch, they need no upload

  template <typename At>
  PLAIT_ANYWHERE void operator()(std::int64_t token, At at) const {
    const auto position = static_cast<float>(positions[token]);
    const auto angles = At::make([&](int i) { return position * frequencies[at.index + i]; });
    const auto cosines = At::make([&](int i) { return cosf(angles[i]) * cosine_scale; });
    const auto sines = At::make([&](int i) { return sinf(angles[i]) * sine_scale; });

    for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
      const std::int64_t first = row * 2 * width;
      const auto low = at.load(x + first);
      const auto high = at.load(x + (first + width));
      at.store(y + first,
               At::make([&](int i) { return (low[i] * cosines[i]) - (high[i] * sines[i]); }));
      at.store(y + (first + width),
               At::make([&](int i) { return (high[i] * cosines[i]) + (low[i] * sines[i]); }));
    }
  }
};

}  // namespace plait::fused
