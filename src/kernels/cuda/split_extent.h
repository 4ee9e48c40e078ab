// Where the indices of a rank's share lie in the whole dimension, for the bodies of kernels.
#pragma once

#include <cstdint>

#include "kernels/cuda/packs.h"

namespace plait::fused {

// A share of one dimension, in at most two ranges.
struct SplitExtent {
  std::int64_t size = 1, whole = 1;
  std::int64_t first_begin = 0, first_size = 1, second_begin = 0;

  [[nodiscard]] PLAIT_ANYWHERE std::int64_t global(std::int64_t local) const {
    return local < first_size ? first_begin + local : second_begin + local - first_size;
  }
};

}  // namespace plait::fused
