// Initial weights, which depend only on the seed, the parameter's name and the element's index.
#pragma once

#include <cstdint>
#include <span>

#include "graph/parameter.h"

namespace plait {

// Fills in the elements of `parameter` from index `begin` on.
void initialize(const Parameter& parameter, std::uint64_t seed, std::int64_t begin,
                std::span<float> values);

}  // namespace plait
