// The unit in which weights and optimizer state enter and leave a rank.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "graph/parameter.h"

namespace plait {

// Consecutive elements of one of a parameter's tensors, in its stored order.
struct Slice {
  const Parameter& parameter;
  std::string_view slot;  // "weight", or the optimizer's "exp_avg" or "exp_avg_sq"
  std::int64_t begin = 0;
  std::span<float> values;  // on the host, and a few MiB at most

  // For a slice on its way out: `values` is the state itself and not a passing copy. It may only be
  // read, and holds until the next update or load.
  bool lasts = false;
};

}  // namespace plait
