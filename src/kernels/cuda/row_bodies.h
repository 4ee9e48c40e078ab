// The bodies of kernels that give each of `rows` rows of `width` to a crew of threads. docs/ops.md
// defines the ops.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/crew.h"
#include "kernels/cuda/split_extent.h"
#include "kernels/dropout.h"

namespace plait::fused {

// Layer norm, or RMS norm if it has no `mean` and no `b`. Given `first` and `second`, it also makes
// `x`, as their sum.
struct Norm {
  Values first, second, x, w, b, y;
  float* mean;
  float* rstd;
  float eps;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    using Pack = At::Pack;
    const std::int64_t start = row * width;
    const HeldRow inputs(crew, width, [&](At at) {
      if (!first) return at.load(x + start);
      const Pack left = at.load(first + start);
      const Pack right = at.load(second + start);
      return At::make([&](int i) { return At::rounded(left[i] + right[i]); });
    });

    const float center =
        mean != nullptr ? inputs.mean([](const Pack& values, int i) { return values[i]; }) : 0;
    const float variance = inputs.mean(
        [&](const Pack& values, int i) { return (values[i] - center) * (values[i] - center); });
    const float scale = 1 / sqrtf(variance + eps);
    if (crew.member() == 0) {
      if (mean != nullptr) mean[row] = center;
      rstd[row] = scale;
    }

    inputs.each([&](At at, const Pack& values) {
      const Pack weights = at.load(w);
      const Pack biases = b ? at.load(b) : Pack{};
      if (first) at.store(x + start, values);
      at.store(y + start, At::make([&](int i) {
                 return ((values[i] - center) * scale * weights[i]) + biases[i];
               }));
    });
  }
};

// With n the normalized row and g = dy w: dx = rstd (g - mean(g) - n mean(g n)).
struct NormGrad {
  Values dy, x, w, dx;
  const float* mean;  // null for RMS norm, which also lacks the term mean(g)
  const float* rstd;
  std::int64_t rows, width;

  template <typename Pack>
  struct Terms {
    Pack g, n;
  };

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    using Held = Terms<typename At::Pack>;
    const std::int64_t start = row * width;
    const float center = mean != nullptr ? mean[row] : 0;
    const float scale = rstd[row];
    const HeldRow terms(crew, width, [&](At at) {
      const auto upstream = at.load(dy + start);
      const auto inputs = at.load(x + start);
      const auto weights = at.load(w);
      return Held{At::make([&](int i) { return upstream[i] * weights[i]; }),
                  At::make([&](int i) { return (inputs[i] - center) * scale; })};
    });

    const float mean_g =
        mean != nullptr ? terms.mean([](const Held& held, int i) { return held.g[i]; }) : 0;
    const float mean_gn = terms.mean([](const Held& held, int i) { return held.g[i] * held.n[i]; });
    terms.each([&](At at, const Held& held) {
      at.store(dx + start, At::make([&](int i) {
                 return scale * (held.g[i] - mean_g - (held.n[i] * mean_gn));
               }));
    });
  }
};

// The log of a sum of exponentials, kept as exp(peak) times a mass so that nothing overflows.
struct LogSum {
  float peak = -FLT_MAX;
  float mass = 0;

  PLAIT_ANYWHERE void raise_peak(float least) {
    const float before = peak;
    peak = fmaxf(peak, least);
    mass *= quick_exp(before - peak);
  }
  [[nodiscard]] PLAIT_ANYWHERE float value() const { return peak + logf(mass); }
};

template <typename Crew>
PLAIT_ANYWHERE float log_sum_exp_of(Values row, std::int64_t width, const Crew& crew) {
  using At = Crew::At;
  LogSum sum;
  for_spots(crew, width, [&](At at) {
    const auto x = at.load(row);
    float highest = x[0];
    for (int i = 1; i < At::size; ++i) highest = fmaxf(highest, x[i]);
    sum.raise_peak(highest);
    sum.mass += At::sum([&](int i) { return quick_exp(x[i] - sum.peak); });
  });

  sum.raise_peak(crew.max(sum.peak));
  sum.mass = crew.sum(sum.mass);
  return sum.value();
}

struct LogSumExp {
  Values logits;
  float* lse;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    const float whole = log_sum_exp_of(logits + (row * width), width, crew);
    if (crew.member() == 0) lse[row] = whole;
  }
};

struct CrossEntropy {
  Values logits, dlogits;
  const float* lse;  // [parts, rows]. With no parts, the row is whole, and is read twice.
  const std::int64_t* labels;
  const float* weight;
  float* losses;  // [rows]
  std::int64_t parts, first_word;
  std::int64_t rows, width;

  [[nodiscard]] PLAIT_ANYWHERE float joined_lse(std::int64_t row) const {
    LogSum sum;
    for (std::int64_t part = 0; part < parts; ++part) {
      sum.raise_peak(lse[(part * rows) + row]);
      sum.mass += quick_exp(lse[(part * rows) + row] - sum.peak);
    }
    return sum.value();
  }

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    const std::int64_t start = row * width;
    const float whole = parts > 0 ? joined_lse(row) : log_sum_exp_of(logits + start, width, crew);
    const float gain = labels[row] >= 0 ? *weight : 0;
    const std::int64_t target = labels[row] - first_word;
    if (crew.member() == 0 && (target < 0 || target >= width)) losses[row] = 0;

    // The gradient may replace the logits, so only the thread that has the label's can read it.
    for_spots(crew, width, [&](At at) {
      const auto x = at.load(logits + start);
      auto chances = At::make([&](int i) { return quick_exp(x[i] - whole); });
      if (const std::int64_t place = target - at.index; place >= 0 && place < At::size) {
        losses[row] = whole - At::sum([&](int i) { return i == place ? x[i] : 0; });
        chances = At::make([&](int i) { return i == place ? chances[i] - 1 : chances[i]; });
      }
      at.store(dlogits + start, At::make([&](int i) { return gain * chances[i]; }));
    });
  }
};

// A row is a line along the last of [batch, outer, inner, last].
struct DropElements {
  Values x, y;
  const std::int64_t* noise;
  std::int64_t salt;
  Dropout mask;
  SplitExtent outer, inner, last;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    const std::uint64_t key = row_key(noise[row / (outer.size * inner.size)], salt);
    const std::int64_t line = (outer.global(row / inner.size % outer.size) * inner.whole) +
                              inner.global(row % inner.size);

    for_spots(crew, width, [&](At at) {
      const auto inputs = at.load(x + (row * width));
      at.store(y + (row * width), At::make([&](int i) {
                 const std::int64_t index = (line * last.whole) + last.global(at.index + i);
                 return inputs[i] * mask.factor(key, static_cast<std::uint32_t>(index));
               }));
    });
  }
};

}  // namespace plait::fused
