#include "train/sync/timetable.h"

namespace plait {
namespace {

// Nothing if the fragment has not left before `step` ends.
std::optional<std::int64_t> steps_since_departure(const Sync& sync, int fragment,
                                                  std::int64_t step) {
  const std::int64_t first = (fragment + 1) * sync.every / sync.fragments;
  return step < first ? std::nullopt : std::optional((step - first) % sync.every);
}

}  // namespace

std::optional<int> departure_after(const Sync& sync, std::int64_t step) {
  for (int fragment = 0; fragment < sync.fragments; ++fragment) {
    if (steps_since_departure(sync, fragment, step) == 0) return fragment;
  }
  return std::nullopt;
}

std::optional<FragmentLeg> leg_during(const Sync& sync, std::int64_t step) {
  for (int fragment = 0; fragment < sync.fragments; ++fragment) {
    const std::optional<std::int64_t> since = steps_since_departure(sync, fragment, step - 1);
    if (since && *since < sync.overlap) return FragmentLeg{fragment, *since};
  }
  return std::nullopt;
}

}  // namespace plait
