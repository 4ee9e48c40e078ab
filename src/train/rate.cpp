#include "train/rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace plait {

double rate_fraction(RateSchedule schedule, std::int64_t index, std::int64_t warmup,
                     std::int64_t steps) {
  if (index < warmup) return static_cast<double>(index) / static_cast<double>(warmup);
  if (schedule == RateSchedule::constant) return 1;

  const auto decay_steps = static_cast<double>(std::max<std::int64_t>(1, steps - warmup));
  if (schedule == RateSchedule::linear) return static_cast<double>(steps - index) / decay_steps;

  const double progress = static_cast<double>(index - warmup) / decay_steps;
  return (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace plait
