// The bodies of kernels that give each of `rows` rows to a crew of threads. All members call the
// body, and `crew.sum` and `crew.max` combine a number from each and return the result to all.
// docs/ops.md defines the ops.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/packs.h"
#include "kernels/dropout.h"

namespace plait::fused {

// Layer norm, or RMS norm if it has no `mean` and no `b`. Given `first` and `second`, it begins by
// making `x` as their sum.
struct Norm {
  Values first, second, x, w, b, y;
  float* mean;
  float* rstd;
  float eps;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    const std::int64_t start = row * width;
    if (first) {
      for_packs(crew, width, [&](Spot at) {
        const Pack left = at.load(first + start);
        const Pack right = at.load(second + start);
        at.store(x + start, pack_of([&](int i) { return left[i] + right[i]; }));
      });
    }

    const auto mean_of = [&](auto term) {
      float sum = 0;
      for_packs(crew, width, [&](Spot at) {
        const Pack inputs = at.load(x + start);
        sum += at.sum([&](int i) { return term(inputs[i]); });
      });
      return crew.sum(sum) / static_cast<float>(width);
    };
    const float center = mean != nullptr ? mean_of([](float value) { return value; }) : 0;
    const float variance =
        mean_of([&](float value) { return (value - center) * (value - center); });
    const float scale = 1 / sqrtf(variance + eps);
    if (crew.member() == 0) {
      if (mean != nullptr) mean[row] = center;
      rstd[row] = scale;
    }

    for_packs(crew, width, [&](Spot at) {
      const Pack inputs = at.load(x + start);
      const Pack weights = at.load(w);
      const Pack biases = b ? at.load(b) : Pack{};
      at.store(y + start, pack_of([&](int i) {
                 return ((inputs[i] - center) * scale * weights[i]) + biases[i];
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

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    const std::int64_t start = row * width;
    const float center = mean != nullptr ? mean[row] : 0;
    const float scale = rstd[row];
    const auto for_terms = [&](auto work) {
      for_packs(crew, width, [&](Spot at) {
        const Pack upstream = at.load(dy + start);
        const Pack inputs = at.load(x + start);
        const Pack weights = at.load(w);
        work(at, pack_of([&](int i) { return upstream[i] * weights[i]; }),
             pack_of([&](int i) { return (inputs[i] - center) * scale; }));
      });
    };

    float sum_g = 0;
    float sum_gn = 0;
    for_terms([&](Spot at, const Pack& g, const Pack& n) {
      sum_g += at.sum([&](int i) { return g[i]; });
      sum_gn += at.sum([&](int i) { return g[i] * n[i]; });
    });
    const float mean_g = mean != nullptr ? crew.sum(sum_g) / static_cast<float>(width) : 0;
    const float mean_gn = crew.sum(sum_gn) / static_cast<float>(width);

    for_terms([&](Spot at, const Pack& g, const Pack& n) {
      at.store(dx + start,
               pack_of([&](int i) { return scale * (g[i] - mean_g - (n[i] * mean_gn)); }));
    });
  }
};

// The log of a sum of exponentials, kept as exp(peak) times a mass so that nothing overflows.
struct LogSum {
  float peak = -FLT_MAX;
  float mass = 0;

  PLAIT_ANYWHERE void raise_peak(float least) {
    if (least <= peak) return;
    mass *= expf(peak - least);
    peak = least;
  }
  [[nodiscard]] PLAIT_ANYWHERE float value() const { return peak + logf(mass); }
};

struct LogSumExp {
  Values logits;
  float* lse;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    LogSum sum;
    for_packs(crew, width, [&](Spot at) {
      const Pack x = at.load(logits + (row * width));
      float highest = x[0];
      for (int i = 1; i < pack_size; ++i) highest = i < at.count ? fmaxf(highest, x[i]) : highest;
      sum.raise_peak(highest);
      sum.mass += at.sum([&](int i) { return expf(x[i] - sum.peak); });
    });

    sum.raise_peak(crew.max(sum.peak));
    sum.mass = crew.sum(sum.mass);
    if (crew.member() == 0) lse[row] = sum.value();
  }
};

struct CrossEntropy {
  Values logits, dlogits;
  const float* lse;  // [parts, rows]
  const std::int64_t* labels;
  const float* weight;
  float* losses;  // [rows]
  std::int64_t parts, first_word;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    LogSum sum;
    for (std::int64_t part = 0; part < parts; ++part) {
      sum.raise_peak(lse[(part * rows) + row]);
      sum.mass += expf(lse[(part * rows) + row] - sum.peak);
    }
    const float whole = sum.value();
    const float gain = labels[row] >= 0 ? *weight : 0;
    const std::int64_t target = labels[row] - first_word;
    if (crew.member() == 0 && (target < 0 || target >= width)) losses[row] = 0;

    // The gradient may replace the logits, so only the thread that has the label's can read it.
    for_packs(crew, width, [&](Spot at) {
      const Pack x = at.load(logits + (row * width));
      at.store(dlogits + (row * width), pack_of([&](int i) {
                 const bool is_label = i < at.count && at.index + i == target;
                 if (is_label) losses[row] = whole - x[i];
                 return gain * (expf(x[i] - whole) - (is_label ? 1.F : 0.F));
               }));
    });
  }
};

// A share of one dimension, in at most two ranges.
struct SplitExtent {
  std::int64_t size = 1, whole = 1;
  std::int64_t first_begin = 0, first_size = 1, second_begin = 0;

  [[nodiscard]] PLAIT_ANYWHERE std::int64_t global(std::int64_t local) const {
    return local < first_size ? first_begin + local : second_begin + local - first_size;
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
    const std::uint64_t key = row_key(noise[row / (outer.size * inner.size)], salt);
    const std::int64_t line = (outer.global(row / inner.size % outer.size) * inner.whole) +
                              inner.global(row % inner.size);

    for_packs(crew, width, [&](Spot at) {
      const Pack inputs = at.load(x + (row * width));
      at.store(y + (row * width), pack_of([&](int i) {
                 const std::int64_t index = (line * last.whole) + last.global(at.index + i);
                 const std::uint32_t draw = dropout_draw(key, static_cast<std::uint32_t>(index));
                 return inputs[i] * (draw < mask.threshold ? 0 : mask.gain);
               }));
    });
  }
};

}  // namespace plait::fused
