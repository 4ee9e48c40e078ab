// What a step's rows get, whether they come from a Dataset or from a caller's own loop.
#pragma once

#include <cstdint>

#include "base/range.h"
#include "train/data/dataset.h"

namespace plait {

// Those of `rows` that are the replica's.
Range part_of(Range rows, const ReplicaShare& share);

// The random key of the step's row with this index.
std::int64_t noise_of(std::uint64_t seed, std::int64_t step, std::int64_t row);

}  // namespace plait
