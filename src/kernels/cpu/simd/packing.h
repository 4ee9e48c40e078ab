// Copies the factors of a product into the order in which it reads them. All of them are fp32.
#if defined(PLAIT_SIMD_PACKING_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_PACKING_H
#undef PLAIT_SIMD_PACKING_H
#else
#define PLAIT_SIMD_PACKING_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t line_floats = 16;  // in a cache line

HWY_INLINE void fetch_to_l1(const float* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void fetch_to_l2(const float* address) { __builtin_prefetch(address, 0, 2); }

// Transposes a square of a vector's length. Each perfect shuffle turns the bits of (row, lane) by
// one place.
HWY_NOINLINE inline void transpose_square(const float* from, std::int64_t from_pitch, float* to,
                                          std::int64_t to_pitch) {
  std::array<Vector, lane_count> rows;
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < lane_count; ++i, from += from_pitch) {
    rows[i] = hn::LoadU(Floats(), from);
    fetch_to_l2(from + (4 * line_floats));
  }

#pragma GCC unroll 4
  for (std::int64_t turned = 1; turned < lane_count; turned *= 2) {
    const std::array<Vector, lane_count> old = rows;
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < lane_count / 2; ++i) {
      rows[2 * i] = hn::InterleaveWholeLower(Floats(), old[i], old[i + (lane_count / 2)]);
      rows[(2 * i) + 1] = hn::InterleaveWholeUpper(Floats(), old[i], old[i + (lane_count / 2)]);
    }
  }

#pragma GCC unroll 16
  for (std::int64_t i = 0; i < lane_count; ++i, to += to_pitch) hn::StoreU(rows[i], Floats(), to);
}

// Leaves the rest of `to` alone, where that is larger.
inline void copy_transposed(const Matrix& from, const Matrix& to) {
  const std::int64_t whole_rows = from.rows / lane_count * lane_count;
  const std::int64_t whole_columns = from.columns / lane_count * lane_count;
  for (std::int64_t row = 0; row < whole_rows; row += lane_count) {
    for (std::int64_t column = 0; column < whole_columns; column += lane_count) {
      transpose_square(from[row].floats() + column, from.pitch, to[column].floats() + row,
                       to.pitch);
    }
  }

  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t column = row < whole_rows ? whole_columns : 0; column < from.columns;
         ++column) {
      to[column].floats()[row] = from[row].floats()[column];
    }
  }
}

// Copies `count` elements, and fills up to `width` with zeros.
template <std::int64_t width>
HWY_INLINE void copy_filled(const float* from, std::int64_t count, float* to) {
  if (count < width) {
    std::fill(std::copy_n(from, count, to), to + width, 0);
  } else if constexpr (width % lane_count == 0) {
#pragma GCC unroll 3
    for (std::int64_t i = 0; i < width; i += lane_count) {
      hn::StoreU(hn::LoadU(Floats(), from + i), Floats(), to + i);
    }
  } else {
    std::memcpy(to, from, width * sizeof(float));
  }
}

// Lays [depth, columns] out as strips of [depth, width], one after the other. It packs only the
// given steps of the depth.
template <std::int64_t width>
void pack_strips(const Matrix from, Range steps, float* to) {
  // It goes down bands of columns, a few rows at a time, to read and write in few streams.
  constexpr std::int64_t band_columns = 384;
  constexpr std::int64_t rows_at_once = 8;

  for (std::int64_t band = 0; band < from.columns; band += band_columns) {
    const std::int64_t band_end = std::min(band + band_columns, from.columns);
    for (std::int64_t first = steps.begin; first < steps.end; first += rows_at_once) {
      const std::int64_t rows = std::min(rows_at_once, steps.end - first);
      for (std::int64_t column = band; column < band_end; column += width) {
        const float* source = from.first.floats() + (first * from.pitch) + column;
        float* target = to + (column * from.rows) + (first * width);
        for (std::int64_t row = 0; row < rows; ++row, source += from.pitch, target += width) {
#pragma GCC unroll 3
          for (std::int64_t i = 0; i < width; i += line_floats) {
            fetch_to_l2(source + (rows_at_once * from.pitch) + i);
            fetch_to_l2(target + (rows_at_once * width) + i);
          }
          copy_filled<width>(source, band_end - column, target);
        }
      }
    }
  }
}

template <std::int64_t width>
void pack_strips(const Factor& from, float* to) {
  if (!from.transposed) return pack_strips<width>(from.stored, {0, from.rows()}, to);

  for (std::int64_t column = 0; column < from.columns(); column += width) {
    const Range columns{column, std::min(column + width, from.columns())};
    float* strip = to + (column * from.rows());
    if (columns.size() < width) std::fill_n(strip, from.rows() * width, 0);
    copy_transposed(from.stored.some_rows(columns), {strip, from.rows(), width});
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
