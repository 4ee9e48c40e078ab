#include "train/sync/parcel.h"

#include <algorithm>
#include <limits>

#include "train/sync/timetable.h"

namespace plait {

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
