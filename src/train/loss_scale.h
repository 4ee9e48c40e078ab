// Dynamic loss scaling for fp16, with the constants of PyTorch's GradScaler.
#pragma once

#include <cstdint>

#include "io/manifest.h"

namespace plait {

struct LossScale {
  static constexpr double initial = 65536;
  static constexpr std::int64_t growth_interval = 2000;

  double value = initial;
  std::int64_t steps = 0;  // since the value last changed

  [[nodiscard]] constexpr LossScale after_overflow() const { return {.value = value / 2}; }

  [[nodiscard]] constexpr LossScale after_update() const {
    if (steps + 1 < growth_interval) return {.value = value, .steps = steps + 1};
    return {.value = value < 0x1p126 ? value * 2 : value};  // it must stay finite in fp32
  }

  // Gradients that overflow with no scaling at all are beyond its help.
  [[nodiscard]] constexpr bool can_shrink() const { return value > 1; }
};

// Moves the run's scale on after a step. Returns false if it overflowed and no scale can help.
[[nodiscard]] inline bool rescale(Manifest& progress, bool applied) {
  const LossScale before{.value = progress.loss_scale, .steps = progress.steps_at_scale};
  if (!applied && !before.can_shrink()) return false;

  const LossScale after = applied ? before.after_update() : before.after_overflow();
  progress.loss_scale = after.value;
  progress.steps_at_scale = after.steps;
  return true;
}

}  // namespace plait
