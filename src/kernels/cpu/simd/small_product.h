// Products of matrices that are already in cache. Attention makes thousands, in shapes that follow
// its mask, and oneDNN would generate code for each shape. Factors are in steps, as in packing.h.
#if defined(PLAIT_SIMD_SMALL_PRODUCT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_SMALL_PRODUCT_H
#undef PLAIT_SIMD_SMALL_PRODUCT_H
#else
#define PLAIT_SIMD_SMALL_PRODUCT_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/packing.h"
#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// The sums of one patch of the result take half of the registers.
inline constexpr std::int64_t patch_rows = has_32_registers ? 8 : 4;
inline constexpr std::int64_t patch_columns = 2 * lane_count;

// A result's rows and columns must be multiples of this.
inline constexpr std::int64_t patch_step = std::max(patch_rows, patch_columns);

// A factor whose rows are the terms of the sum.
struct Terms {
  Matrix steps;
  DType dtype = DType::fp32;

  // The first row must begin a step.
  [[nodiscard]] Terms some_rows(Range rows) const {
    const std::int64_t each = terms_in_step(dtype);
    return {steps.some_rows({rows.begin / each, divide_up(rows.end, each)}), dtype};
  }
  [[nodiscard]] Terms some_columns(Range columns) const {
    return {steps.some_columns(columns), dtype};
  }
};

// Rows in fp32 are steps already, and need no room of their own.
inline Terms room_for_terms(const Matrix& rows, Scratch& scratch) {
  if (rows.dtype() == DType::fp32) return {rows};
  return {scratch.matrix(divide_up(rows.rows, 2), rows.columns), rows.dtype()};
}

// Fills what `room_for_terms` has given for these rows, whose length is in whole vectors. An odd
// last row is paired with the one after it, which is cleared.
inline void make_terms(const Matrix& rows, const Terms& terms) {
  if constexpr (multiplies_pairs) {
    if (rows.dtype() == DType::fp32) return;
    if (rows.rows % 2 == 1) clear_row(rows[rows.rows], rows.columns);
    for (std::int64_t row = 0; row < rows.rows; row += 2) {
      const auto* first = reinterpret_cast<const std::uint16_t*>(rows[row].data);
      const auto* second = first + rows.pitch;
      float* pairs = terms.steps[row / 2].floats();
      for (std::int64_t i = 0, end = rows.columns; i < end; i += lane_count) {
        copy_paired<lane_count>(first + i, second + i, lane_count, pairs + i);
      }
    }
  }
}

// y = factor (a b), or y = factor (y + a b).
struct SmallProduct {
  Factor a;
  Terms b;
  Matrix y;
  bool accumulate = false;
  float factor = 1;
};

template <bool is_paired, bool is_transposed>
HWY_INLINE void multiply_patch(const SmallProduct& product) {
  const auto& [a, b, y, accumulate, factor] = product;
  const std::int64_t down = is_transposed ? 1 : a.stored.pitch;
  const std::int64_t across = is_transposed ? a.stored.pitch : 1;

  std::array<Vector, 2 * patch_rows> sums;
  const float* start = y.first.floats();
#pragma GCC unroll 8
  for (std::int64_t row = 0; row < patch_rows; ++row, start += y.pitch) {
    sums[2 * row] = accumulate ? hn::LoadU(Floats(), start) : splat(0);
    sums[(2 * row) + 1] = accumulate ? hn::LoadU(Floats(), start + lane_count) : splat(0);
  }

  // In any other form of loop, GCC keeps the sums twice and runs out of registers.
  const float* left = a.stored.first.floats();
  const float* right = b.steps.first.floats();
  std::int64_t steps = b.steps.rows;
  do {
    const Vector low = hn::LoadU(Floats(), right);
    const Vector high = hn::LoadU(Floats(), right + lane_count);
#pragma GCC unroll 8
    for (std::int64_t row = 0; row < patch_rows; ++row) {
      const Vector term = splat(left[row * down]);
      add_step<is_paired>(sums[2 * row], term, low);
      add_step<is_paired>(sums[(2 * row) + 1], term, high);
    }
    left += across;
    right += b.steps.pitch;
  } while (--steps > 0);

  float* result = y.first.floats();
#pragma GCC unroll 8
  for (std::int64_t row = 0; row < patch_rows; ++row, result += y.pitch) {
    hn::StoreU(sums[2 * row] * splat(factor), Floats(), result);
    hn::StoreU(sums[(2 * row) + 1] * splat(factor), Floats(), result + lane_count);
  }
}

template <bool is_paired, bool is_transposed>
HWY_NOINLINE HWY_FLATTEN void multiply_patches(const SmallProduct product) {
  // Steps are floats. Saying so here keeps every test of a type out of the loops.
  const auto in_floats = [](Matrix matrix) {
    matrix.first.dtype = DType::fp32;
    return matrix;
  };
  const Factor a{in_floats(product.a.stored), is_transposed};
  const Matrix b = in_floats(product.b.steps);
  const Matrix y = in_floats(product.y);

  constexpr std::int64_t slice = 128;  // a strip of `b` this deep stays in the first-level cache
  for (std::int64_t first = 0; first < b.rows; first += slice) {
    const Range depth{first, std::min(first + slice, b.rows)};
    for (std::int64_t column = 0; column < y.columns; column += patch_columns) {
      const Range columns{column, column + patch_columns};
      for (std::int64_t row = 0; row < y.rows; row += patch_rows) {
        const Range rows{row, row + patch_rows};
        multiply_patch<is_paired, is_transposed>(
            {.a = a.block(rows, depth),
             .b = {b.block(depth, columns)},
             .y = y.block(rows, columns),
             .accumulate = product.accumulate || first > 0,
             .factor = depth.end == b.rows ? product.factor : 1});
      }
    }
  }
}

inline void multiply_small(const SmallProduct& product) {
  if (product.b.dtype == DType::fp32) {
    (product.a.transposed ? multiply_patches<false, true>
                          : multiply_patches<false, false>)(product);
  } else {
    (product.a.transposed ? multiply_patches<multiplies_pairs, true>
                          : multiply_patches<multiplies_pairs, false>)(product);
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
