// The innermost loop of a large product: a panel of a few rows of `a` times a strip of a few
// columns of `b` gives a patch of the result, whose sums never leave the registers.
#if defined(PLAIT_SIMD_PATCH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_PATCH_H
#undef PLAIT_SIMD_PATCH_H
#else
#define PLAIT_SIMD_PATCH_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/packing.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// The sums take three quarters of the registers.
inline constexpr std::int64_t panel_rows = has_32_registers ? 8 : 6;
inline constexpr int strip_vectors = has_32_registers ? 3 : 2;
inline constexpr std::int64_t strip_columns = strip_vectors * lane_count;

// A strip streams from the second-level cache, faster than the hardware fetches it by itself.
inline constexpr std::int64_t steps_ahead = 8;

// Rows of memory that will soon be read.
struct Ahead {
  const std::byte* first = nullptr;
  Bytes pitch = 0;
  std::int64_t lines = 0;  // in a row
  std::int64_t rows = 0;

  static Ahead of(const Matrix& matrix) {
    const Bytes element = size_of(matrix.dtype());
    return {matrix.first.data, matrix.pitch * element,
            divide_up(matrix.columns * element, line_bytes), matrix.rows};
  }

  // Splits off the first rows, or all if there are fewer.
  Ahead take(std::int64_t count) {
    const Ahead front{first, pitch, lines, std::min(count, rows)};
    first += front.rows * pitch;
    rows -= front.rows;
    return front;
  }
};

// y = start + a b. The factors' elements are steps, as packing.h has them.
struct Patch {
  const float* a;  // [panel_rows, depth], or if it is packed [depth, panel_rows]
  std::int64_t a_pitch;
  const float* b;  // [depth, strip_columns]
  std::int64_t depth;
  Elements y;  // fp32, or for pairs also bf16
  std::int64_t y_pitch;
  const float* start;
  std::int64_t start_pitch;

  std::array<Ahead, 2> ahead;  // to fetch meanwhile
};

// Multiplies only the first `vectors` of the strip.
template <bool is_paired, bool is_packed, int vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Patch& patch) {
  const float* a = patch.a;
  const float* b = patch.b;
  const std::int64_t down = is_packed ? 1 : patch.a_pitch;

  std::array<Vector, panel_rows * vectors> sums;
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = splat(0);

  const auto step = [&] {
    std::array<Vector, vectors> right;
#pragma GCC unroll 3
    for (int i = 0; i < vectors; ++i) right[i] = hn::Load(Floats(), b + (i * lane_count));
#pragma GCC unroll 8
    for (int row = 0; row < panel_rows; ++row) {
      const Vector left = splat(a[row * down]);
#pragma GCC unroll 3
      for (int i = 0; i < vectors; ++i) {
        add_step<is_paired>(sums[(row * vectors) + i], left, right[i]);
      }
    }
#pragma GCC unroll 3
    for (std::int64_t i = 0; i < strip_columns; i += line_floats) {
      fetch_to_l1(b + (steps_ahead * strip_columns) + i);
    }
    a += is_packed ? panel_rows : 1;
    b += strip_columns;
  };

  // Memory is fetched a line or two in several steps. Any faster, and it would crowd out the
  // reading of `b`.
  constexpr int group = has_32_registers ? 4 : 8;
  std::int64_t groups = patch.depth / group;
  const auto step_beside = [&](std::int64_t count, auto fetch) {
    count = std::clamp<std::int64_t>(count, 0, groups);
    groups -= count;
#pragma GCC unroll 1
    for (std::int64_t index = 0; index < count; ++index) {
      fetch(index);
#pragma GCC unroll 8
      for (int i = 0; i < group; ++i) step();
    }
  };

  const bool is_narrow = is_paired && patch.y.dtype != DType::fp32;
  const Bytes element = is_narrow ? 2 : 4;
  std::byte* y = patch.y.data;
  const Bytes y_pitch = patch.y_pitch * element;
  constexpr int lines = divide_up(vectors * lane_count, line_floats);  // in a row of the patch
  const auto line_of_y = [&](std::int64_t row, std::int64_t line) {
    return y + (row * y_pitch) + (line * line_floats * element);
  };

  // A sum in pairs has half the steps, so a short one has too few for a line at a time.
  constexpr int at_once = is_paired ? lines : 1;
  step_beside(lines / at_once * panel_rows, [&](std::size_t i) {
#pragma GCC unroll 3
    for (int line = 0; line < at_once; ++line)
      fetch_to_l2(line_of_y(i % panel_rows, (i / panel_rows) + line));
  });
#pragma GCC unroll 1
  for (const Ahead& ahead : patch.ahead) {
    for (std::int64_t row = 0; row < ahead.rows; ++row) {
      step_beside(divide_up(ahead.lines, 2),
                  [next = ahead.first + (row * ahead.pitch)](std::int64_t pair) {
                    fetch_to_l2(next + (2 * pair * line_bytes));
                    fetch_to_l2(next + (((2 * pair) + 1) * line_bytes));
                  });
    }
  }
  step_beside(groups - panel_rows, [](std::int64_t /*index*/) {});
  step_beside(groups, [&](std::int64_t row) {
#pragma GCC unroll 3
    for (int line = 0; line < lines; ++line) fetch_to_l1(line_of_y(row, line));
  });
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < patch.depth % group; ++i) step();

  const float* start = patch.start;
  const std::int64_t start_pitch = patch.start_pitch;
#pragma GCC unroll 8
  for (int row = 0; row < panel_rows; ++row, y += y_pitch, start += start_pitch) {
#pragma GCC unroll 3
    for (int i = 0; i < vectors; ++i) {
      const Vector before = hn::LoadU(Floats(), start + (i * lane_count));
      store_whole({y, is_narrow ? DType::bf16 : DType::fp32}, i * lane_count,
                  before + sums[(row * vectors) + i]);
    }
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
