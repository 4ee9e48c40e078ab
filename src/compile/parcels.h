// Pieces of a rank's weights that lie end to end in one buffer while they travel between islands.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/sync.h"
#include "compile/weight_pieces.h"

namespace plait {

struct Parcel {
  // Long enough that a link's latency hardly counts, where there is no reason for more.
  static constexpr std::int64_t usual_size = 1 << 20;

  struct Item {
    WeightPiece piece;
    std::int64_t at = 0;
  };

  std::vector<Item> items;
  std::int64_t size = 0;
};

using Parcels = std::vector<Parcel>;

// At least one, and none of more than `most` elements.
Parcels parcels_of(std::span<const WeightPiece> pieces, std::int64_t most = Parcel::usual_size);

// For each fragment. One that travels behind later steps is a single parcel. Refuses more fragments
// than there are parameters.
std::vector<Parcels> parcels_by_fragment(const Sync& sync, std::span<const WeightPiece> pieces,
                                         std::span<const Parameter> parameters);

std::int64_t largest_size(std::span<const Parcels> fragments);

}  // namespace plait
