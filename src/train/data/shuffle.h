// A random permutation that is never stored: any one of its places costs a few hashes.
#pragma once

#include <bit>
#include <cstdint>

#include "base/random.h"

namespace plait {

// What stands at `place` in the permutation of [0, count) that `key` selects.
//
// A Feistel network permutes the numbers of an even count of bits. Applying it again until the
// result is below `count` permutes those below `count` (Black and Rogaway, 2002).
constexpr std::int64_t shuffled(std::uint64_t key, std::uint64_t place, std::uint64_t count) {
  constexpr std::uint64_t rounds = 8;
  constexpr std::uint64_t least_domain = 255;  // networks on very few bits favour some orders
  const unsigned half = (std::bit_width(count | least_domain) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;

  do {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::uint64_t left = place >> half;
      const std::uint64_t right = place & mask;
      place = (right << half) | (left ^ (random_word(random_word(key, round), right) & mask));
    }
  } while (place >= count);
  return static_cast<std::int64_t>(place);
}

}  // namespace plait
