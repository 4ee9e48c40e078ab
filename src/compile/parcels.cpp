#include "compile/parcels.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/error.h"

namespace plait {
namespace {

// That of frozen parameters, and of batch norm's running statistics: training never reads those, so
// it is enough that the model has their mean.
constexpr int no_fragment = -1;

// For each parameter, in any layout. From the largest down, each joins the fragment that is
// smallest so far, which also gives every pipeline stage a part in each.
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

}  // namespace

Parcels parcels_of(std::span<const WeightPiece> pieces, std::int64_t most) {
  Parcels parcels(1);
  for (const WeightPiece& piece : pieces) {
    if (parcels.back().size + piece.own.size() > most) parcels.emplace_back();
    Parcel& parcel = parcels.back();
    parcel.items.push_back({piece, parcel.size});
    parcel.size += piece.own.size();
  }
  return parcels;
}

std::vector<Parcels> parcels_by_fragment(const Sync& sync, std::span<const WeightPiece> pieces,
                                         std::span<const Parameter> parameters) {
  const std::vector<int> fragment_of = fragments_of(parameters, sync.fragments);
  const std::int64_t most =
      sync.overlap > 0 ? std::numeric_limits<std::int64_t>::max() : Parcel::usual_size;

  std::vector<Parcels> fragments;
  for (int fragment = 0; fragment < sync.fragments; ++fragment) {
    std::vector<WeightPiece> own(pieces.begin(), pieces.end());
    std::erase_if(own, [&](const auto& piece) { return fragment_of[piece.parameter] != fragment; });
    fragments.push_back(parcels_of(own, most));
  }
  return fragments;
}

std::int64_t largest_size(std::span<const Parcels> fragments) {
  std::int64_t largest = 0;
  for (const Parcels& parcels : fragments)
    largest = std::max(largest, std::ranges::max_element(parcels, {}, &Parcel::size)->size);
  return largest;
}

}  // namespace plait
