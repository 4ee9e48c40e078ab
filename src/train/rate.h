// The learning rate at each step.
#pragma once

#include <cstdint>

namespace plait {

enum class RateSchedule : std::uint8_t { constant, linear, cosine };

// The fraction of the peak rate for the update with this index, counted from 0, as in transformers'
// get_*_schedule_with_warmup. With any warm-up, the first update therefore has a rate of 0.
double rate_fraction(RateSchedule schedule, std::int64_t index, std::int64_t warmup,
                     std::int64_t steps);

}  // namespace plait
