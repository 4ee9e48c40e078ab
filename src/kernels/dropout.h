// Dropout masks as pure functions, so that every kernel, layout and recomputation drops the same
// elements. A 64-bit key is made once for a run of elements; each element then costs a 32-bit hash.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/random.h"

namespace plait {

// The key of one row of the batch in the `dropout` op. An element's index is its row-major position
// within the unsplit row, modulo 2^32. The row's length plays no part in it, so padding is
// harmless.
constexpr std::uint64_t row_key(std::int64_t noise, std::int64_t salt) {
  return random_word(static_cast<std::uint64_t>(noise), static_cast<std::uint64_t>(salt));
}

// The key of one query's probabilities in attention. An element's index is its global key position.
constexpr std::uint64_t query_key(std::uint64_t row_key, std::int64_t head, std::int64_t query) {
  return random_word(random_word(row_key, static_cast<std::uint64_t>(head)),
                     static_cast<std::uint64_t>(query));
}

// The constants of `dropout_draw`, for kernels that restate it on vectors. The step is 2^32 over
// the square of the golden ratio, and the multipliers come from Wellons's hash-prospector.
inline constexpr std::uint32_t dropout_step = 0x61C88647;
inline constexpr std::uint32_t dropout_first_multiplier = 0x21F0AAAD;
inline constexpr std::uint32_t dropout_second_multiplier = 0x735A2D97;
inline constexpr int dropout_bits = 24;

// Uniform in [0, 2^dropout_bits), so signed and unsigned comparisons agree on it.
constexpr std::uint32_t dropout_draw(std::uint64_t key, std::uint32_t index) {
  const auto low = static_cast<std::uint32_t>(key);
  const auto high = static_cast<std::uint32_t>(key >> 32U);

  std::uint32_t x = ((index * dropout_step) + low) ^ high;
  x = (x ^ (x >> 16U)) * dropout_first_multiplier;
  x = (x ^ (x >> 15U)) * dropout_second_multiplier;
  return x >> (32U - dropout_bits);
}

struct Dropout {
  std::uint32_t threshold = 0;  // a smaller draw drops its element
  float gain = 1;               // on the elements that are kept

  explicit Dropout(double rate)
      : threshold(static_cast<std::uint32_t>(std::lround(std::ldexp(rate, dropout_bits)))),
        gain(rate < 1 ? static_cast<float>(1 / (1 - rate)) : 0) {}

  // What the element is multiplied by.
  [[nodiscard]] constexpr float factor(std::uint64_t key, std::uint32_t index) const {
    return dropout_draw(key, index) < threshold ? 0 : gain;
  }
};

}  // namespace plait
