#include "runtime/initialize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "base/range.h"

namespace plait {
namespace {

// Box and Muller's transform of the two halves of a random word.
float standard_normal(std::uint64_t word) {
  constexpr float unit = 0x1p-32F;
  const float radius = (static_cast<float>(word >> 32U) + 0.5F) * unit;
  const float turn = static_cast<float>(word & 0xFFFFFFFFU) * unit;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
}

}  // namespace

void initialize(const Parameter& parameter, std::uint64_t seed, std::int64_t begin,
                std::span<float> values) {
  const auto& [mean, deviation, zero_row] = parameter.initializer;
  if (deviation == 0) {
    std::ranges::fill(values, static_cast<float>(mean));
  } else {
    const std::uint64_t key = random_word(seed, hash_text(parameter.name));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] =
          static_cast<float>(mean + (deviation * standard_normal(random_word(key, begin + i))));
    }
  }

  if (zero_row < 0) return;
  const std::int64_t width = parameter.count() / parameter.stored_shape[0];
  const Range zeros = intersect({.begin = zero_row * width, .end = (zero_row + 1) * width},
                                {.begin = begin, .end = begin + std::ssize(values)});
  for (std::int64_t i = zeros.begin; i < zeros.end; ++i) values[i - begin] = 0;
}

}  // namespace plait
