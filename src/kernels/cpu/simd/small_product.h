// Products of fp32 matrices that are already in cache. Attention makes thousands, in shapes that
// follow its mask, and oneDNN would generate code for each shape.
#if defined(PLAIT_SIMD_SMALL_PRODUCT_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_SMALL_PRODUCT_H
#undef PLAIT_SIMD_SMALL_PRODUCT_H
#else
#define PLAIT_SIMD_SMALL_PRODUCT_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// The sums of one patch of the result take half of the registers.
inline constexpr std::int64_t patch_rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
inline constexpr std::int64_t patch_columns = 2 * lane_count;

// A result's rows and columns must be multiples of this.
inline constexpr std::int64_t patch_step = std::max(patch_rows, patch_columns);

HWY_INLINE void multiply_patch(const Factor& a, const Matrix& b, const Matrix& y, bool accumulate) {
  const std::int64_t down = a.transposed ? 1 : a.stored.pitch;
  const std::int64_t across = a.transposed ? a.stored.pitch : 1;
  const float* left = a.stored.first.floats();
  const float* right = b.first.floats();
  float* result = y.first.floats();
  const std::int64_t pitch = y.pitch;

  std::array<Vector, patch_rows> low;
  std::array<Vector, patch_rows> high;
#pragma GCC unroll 8
  for (std::int64_t row = 0; row < patch_rows; ++row) {
    low[row] = accumulate ? hn::LoadU(Floats(), result + (row * pitch)) : splat(0);
    high[row] = accumulate ? hn::LoadU(Floats(), result + (row * pitch) + lane_count) : splat(0);
  }

#pragma GCC unroll 2
  for (std::int64_t step = 0; step < b.rows; ++step, left += across, right += b.pitch) {
    const Vector right_low = hn::LoadU(Floats(), right);
    const Vector right_high = hn::LoadU(Floats(), right + lane_count);
#pragma GCC unroll 8
    for (std::int64_t row = 0; row < patch_rows; ++row) {
      const Vector factor = splat(left[row * down]);
      add_product(low[row], factor, right_low);
      add_product(high[row], factor, right_high);
    }
  }

#pragma GCC unroll 8
  for (std::int64_t row = 0; row < patch_rows; ++row) {
    hn::StoreU(low[row], Floats(), result + (row * pitch));
    hn::StoreU(high[row], Floats(), result + (row * pitch) + lane_count);
  }
}

// y = a b, or y += a b.
HWY_NOINLINE inline void multiply_small(const Factor a, const Matrix b, const Matrix y,
                                        bool accumulate = false) {
  const Blocks slices(b.rows, 128, 1);  // a strip of `b` this deep stays in the first-level cache
  for (std::int64_t slice = 0; slice < slices.size(); ++slice) {
    const Range depth = slices[slice];
    for (std::int64_t column = 0; column < y.columns; column += patch_columns) {
      const Range columns{column, column + patch_columns};
      for (std::int64_t row = 0; row < y.rows; row += patch_rows) {
        const Range rows{row, row + patch_rows};
        multiply_patch(a.block(rows, depth), b.block(depth, columns), y.block(rows, columns),
                       accumulate || slice > 0);
      }
    }
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
