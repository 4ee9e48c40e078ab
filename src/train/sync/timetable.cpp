#include "train/sync/timetable.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace plait {
namespace {

// Nothing if the fragment has not left before `step` ends.
std::optional<std::int64_t> steps_since_departure(const Sync& sync, int fragment,
                                                  std::int64_t step) {
  const std::int64_t first = (fragment + 1) * sync.every / sync.fragments;
  return step < first ? std::nullopt : std::optional((step - first) % sync.every);
}

}  // namespace

std::vector<int> fragments_of(std::span<const Parameter> parameters, int fragments) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (!parameters[index].frozen && !parameters[index].statistic) order.push_back(index);
  }
  if (fragments > std::ssize(order)) {
    refuse("--sync-fragments {0} exceeds the model's {1} trained tensors; use {1} or fewer",
           fragments, order.size());
  }
  std::ranges::sort(order, {}, [&](std::size_t index) {
    return std::tuple(-parameters[index].count(), std::string_view(parameters[index].name));
  });

  std::vector<int> assigned(parameters.size(), no_fragment);
  std::vector<std::int64_t> sizes(fragments);
  for (const std::size_t index : order) {
    const auto smallest = std::ranges::min_element(sizes);
    *smallest += parameters[index].count();
    assigned[index] = static_cast<int>(smallest - sizes.begin());
  }
  return assigned;
}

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
