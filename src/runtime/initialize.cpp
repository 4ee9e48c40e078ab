#include "runtime/initialize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "base/range.h"

namespace plait {
namespace {

// The functions below have no branches, so the compiler applies them to vectors. Unlike those of
// the C library, they also give the same bits on every host.

// Of a normal, positive number. With x = 2^e m, ln(m) = 2 atanh((m - 1) / (m + 1)).
float logarithm(float x) {
  constexpr auto least_mantissa = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t exponent = (bits - least_mantissa) >> 23;
  const auto mantissa = std::bit_cast<float>(bits - (exponent << 23));

  const float s = (mantissa - 1) / (mantissa + 1);
  const float q = s * s;
  const float series = 1 + (q * (1.F / 3 + (q * (1.F / 5 + (q * (1.F / 7 + (q * (1.F / 9))))))));
  return (2 * s * series) + (static_cast<float>(exponent) * std::numbers::ln2_v<float>);
}

// Of an angle between 0 and 1 turn, as the sine of one within a quarter turn of 0.
float cosine(float turn) {
  const float x = 2 * std::numbers::pi_v<float> * (std::abs(turn - 0.5F) - 0.25F);
  const float q = x * x;
  const float tail = 1.F / 5040 - (q * (1.F / 362880 - (q * (1.F / 39916800))));
  return x * (1 - (q * (1.F / 6 - (q * (1.F / 120 - (q * tail))))));
}

using Draws = std::array<float, 64>;

// Box and Muller's transform of the two halves of each random word from `first` on.
Draws standard_normals(std::uint64_t key, std::int64_t first) {
  constexpr float unit = 0x1p-32F;
  Draws radii;
  Draws turns;
  for (std::size_t i = 0; i < radii.size(); ++i) {
    const std::uint64_t word = random_word(key, first + i);
    radii[i] = static_cast<float>(static_cast<std::uint32_t>(word >> 32U));
    turns[i] = static_cast<float>(static_cast<std::uint32_t>(word));
  }
  for (std::size_t i = 0; i < radii.size(); ++i) {
    radii[i] = -2 * logarithm((radii[i] + 0.5F) * unit);
    turns[i] = cosine(turns[i] * unit);
  }
  for (std::size_t i = 0; i < radii.size(); ++i) radii[i] = std::sqrt(radii[i]) * turns[i];
  return radii;
}

}  // namespace

void initialize(const Parameter& parameter, std::uint64_t seed, std::int64_t begin,
                std::span<float> values) {
  const auto& [mean, deviation, zero_row] = parameter.initializer;
  if (deviation == 0) {
    std::ranges::fill(values, static_cast<float>(mean));
  } else {
    const std::uint64_t key = random_word(seed, hash_text(parameter.name));
    for (std::size_t done = 0; done < values.size(); done += Draws().size()) {
      const Draws draws = standard_normals(key, begin + done);
      for (std::size_t i = 0; i < std::min(draws.size(), values.size() - done); ++i) {
        values[done + i] = static_cast<float>(mean + (deviation * draws[i]));
      }
    }
  }

  if (zero_row < 0) return;
  const std::int64_t width = parameter.count() / parameter.stored_shape[0];
  const Range zeros = intersect({.begin = zero_row * width, .end = (zero_row + 1) * width},
                                {.begin = begin, .end = begin + std::ssize(values)});
  for (std::int64_t i = zeros.begin; i < zeros.end; ++i) values[i - begin] = 0;
}

}  // namespace plait
