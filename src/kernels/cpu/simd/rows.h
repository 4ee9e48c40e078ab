// Copies and sums of whole rows, from which several kernels are made.
#if defined(PLAIT_SIMD_ROWS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ROWS_H
#undef PLAIT_SIMD_ROWS_H
#else
#define PLAIT_SIMD_ROWS_H
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "kernels/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

HWY_NOINLINE inline void copy_row(Elements from, Elements to, std::int64_t count,
                                  float factor = 1) {
  for_lanes(count, [=](Lanes at) { at.store(to, at.load(from) * splat(factor)); });
}

HWY_NOINLINE inline void add_row(Elements from, float* to, std::int64_t count) {
  for_lanes(count, [=](Lanes at) { at.add_to(to, at.load(from)); });
}

inline void clear_row(Elements row, std::int64_t count) {
  std::memset(row.data, 0, count * size_of(row.dtype));
}

inline void clear_matrix(const Matrix& matrix) {
  for (std::int64_t row = 0; row < matrix.rows; ++row) clear_row(matrix[row], matrix.columns);
}

inline void copy_matrix(const Team& team, const Matrix& from, const Matrix& to) {
  team.for_each(from.rows, from.columns,
                [&](std::int64_t row) { copy_row(from[row], to[row], from.columns); });
}

inline float element(Elements array, std::int64_t index) {
  return hn::GetLane(load_part(array + index, 1));
}

inline void set_element(Elements array, std::int64_t index, float value) {
  store_part(array + index, 1, splat(value));
}

// Replaces an output's elements from `first` on, or adds to them if it asks for that.
inline void deliver(Elements from, const Tensor& output, std::int64_t first, std::int64_t count) {
  if (output.accumulate) {
    add_row(from, output.as<float>() + first, count);
  } else {
    copy_row(from, Elements(output) + first, count);
  }
}

inline void deliver_sum(std::span<const double> terms, const Tensor& output) {
  auto sum = static_cast<float>(std::accumulate(terms.begin(), terms.end(), 0.0));
  deliver(&sum, output, 0, 1);
}

inline void deliver_column_sums(const Team& team, const Matrix& terms, const Tensor& output) {
  constexpr std::int64_t widest_strip = 1024;
  const std::int64_t share = round_up(divide_up(terms.columns, team.size()), lane_count);
  const Blocks strips(terms.columns, std::min(share, widest_strip), lane_count);

  team.for_each(strips.size(), terms.rows * strips[0].size(), [&](std::int64_t index) {
    const Matrix strip = terms.some_columns(strips[index]);
    alignas(Vector) std::array<float, widest_strip> sums{};
    for (std::int64_t row = 0; row < strip.rows; ++row) {
      add_row(strip[row], sums.data(), strip.columns);
    }
    deliver(sums.data(), output, strips[index].begin, strip.columns);
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
