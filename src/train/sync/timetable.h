// When each fragment of the parameters travels. Nothing here depends on the layout.
#pragma once

#include <cstdint>
#include <optional>

#include "base/sync.h"

namespace plait {

// The fragment whose round begins after this step. Steps count from 1.
std::optional<int> departure_after(const Sync& sync, std::int64_t step);

// One of the `overlap` parts of a fragment's journey.
struct FragmentLeg {
  int fragment = 0;
  std::int64_t index = 0;
};

std::optional<FragmentLeg> leg_during(const Sync& sync, std::int64_t step);

}  // namespace plait
