// Which parameters travel together, and when. Nothing here depends on the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/sync.h"
#include "graph/parameter.h"

namespace plait {

// That of frozen parameters, and of batch norm's running statistics: training never reads those, so
// it is enough that the model has their mean.
constexpr int no_fragment = -1;

// For each parameter. From the largest down, each joins the fragment that is smallest so far, which
// also gives every pipeline stage a part in each. Refuses more fragments than there are parameters.
std::vector<int> fragments_of(std::span<const Parameter> parameters, int fragments);

// The fragment whose round begins after this step. Steps count from 1.
std::optional<int> departure_after(const Sync& sync, std::int64_t step);

// One of the `overlap` parts of a fragment's journey.
struct FragmentLeg {
  int fragment = 0;
  std::int64_t index = 0;
};

std::optional<FragmentLeg> leg_during(const Sync& sync, std::int64_t step);

}  // namespace plait
