// Dynamic loss scaling for fp16, with the constants of PyTorch's GradScaler.
#pragma once

#include <cstdint>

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

}  // namespace plait
