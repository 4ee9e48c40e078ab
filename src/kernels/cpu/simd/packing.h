// Copies the factors of a product into the order in which it reads them. A step of its sum takes
// four bytes of each: one term in fp32, or a pair of terms in bf16. Both are moved as floats.
#if defined(PLAIT_SIMD_PACKING_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_PACKING_H
#undef PLAIT_SIMD_PACKING_H
#else
#define PLAIT_SIMD_PACKING_H
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline constexpr Bytes line_bytes = 64;  // of the cache
inline constexpr std::int64_t line_floats = line_bytes / sizeof(float);

HWY_INLINE void fetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void fetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

inline std::int64_t terms_in_step(DType dtype) { return dtype == DType::fp32 ? 1 : 2; }

// For a factor whose terms are adjacent. In bf16, their number and the pitch must be even.
inline Matrix as_steps(const Matrix& terms) {
  const std::int64_t each = terms_in_step(terms.dtype());
  return {terms.first.floats(), terms.rows, terms.columns / each, terms.pitch / each};
}

// Transposes a square of a vector's length. Each perfect shuffle turns the bits of (row, lane) by
// one place.
HWY_NOINLINE inline void transpose_square(const float* from, std::int64_t from_pitch, float* to,
                                          std::int64_t to_pitch) {
  std::array<Vector, lane_count> rows;
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < lane_count; ++i, from += from_pitch) {
    rows[i] = hn::LoadU(Floats(), from);
    fetch_to_l1(from + (4 * line_floats));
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

// The same for two rows in bf16, which it interleaves.
template <std::int64_t width>
HWY_INLINE void copy_paired(const std::uint16_t* first, const std::uint16_t* second,
                            std::int64_t count, float* to) {
  if (count < width) {
    std::array<std::uint32_t, width> pairs{};
    for (std::int64_t i = 0; i < std::min(count, width); ++i) {
      pairs[i] = first[i] | (std::uint32_t{second[i]} << 16U);
    }
    std::memcpy(to, pairs.data(), sizeof(pairs));
    return;
  }

  const hn::CappedTag<std::uint32_t, width> pairs;
  const hn::Rebind<std::uint16_t, decltype(pairs)> terms;
  const hn::Rebind<float, decltype(pairs)> steps;
#pragma GCC unroll 3
  for (std::size_t i = 0; i < width; i += hn::Lanes(pairs)) {
    const auto low = hn::PromoteTo(pairs, hn::LoadU(terms, first + i));
    const auto high = hn::ShiftLeft<16>(hn::PromoteTo(pairs, hn::LoadU(terms, second + i)));
    hn::StoreU(hn::BitCast(steps, hn::Or(low, high)), steps, to + i);
  }
}

// Walks the rows that packing will read next, in the order in which they are stored.
template <typename Term>
struct RowFetcher {
  const Term* row;
  std::int64_t column = 0;

  HWY_INLINE void fetch(const Matrix& matrix, std::int64_t terms) {
    fetch_to_l1(row + column);
    column += terms;
    if (column < matrix.columns) return;
    column = 0;
    row += matrix.pitch;
  }
};

// One step of so many columns as two vectors have lanes.
HWY_INLINE std::array<Vector, 2> load_step(const float* row, std::int64_t /*pitch*/) {
  return {hn::LoadU(Floats(), row), hn::LoadU(Floats(), row + lane_count)};
}

HWY_INLINE std::array<Vector, 2> load_step(const std::uint16_t* row, std::int64_t pitch) {
  const hn::Repartition<std::uint16_t, Floats> terms;
  const auto first = hn::LoadU(terms, row);
  const auto second = hn::LoadU(terms, row + pitch);
  return {hn::BitCast(Floats(), hn::InterleaveWholeLower(terms, first, second)),
          hn::BitCast(Floats(), hn::InterleaveWholeUpper(terms, first, second))};
}

// For strips half as wide as a vector and a cache line. It takes two steps of four strips at a
// time, and so reads and writes whole lines. Returns how many columns it has packed.
template <std::int64_t width, typename Term>
HWY_INLINE std::int64_t pack_whole_lines(const Matrix& from, Range steps, RowFetcher<Term>& next,
                                         float* to) {
  constexpr std::int64_t each = sizeof(float) / sizeof(Term);
  if (steps.size() % 2 == 1 || each * steps.end > from.rows) return 0;

  const std::int64_t apart = width * divide_up(from.rows, each);
  std::int64_t column = 0;
  for (; column + (4 * width) <= from.columns; column += 4 * width, to += 4 * apart) {
    const Term* source = reinterpret_cast<const Term*>(from[each * steps.begin].data) + column;
    for (std::int64_t step = steps.begin; step < steps.end;
         step += 2, source += 2 * each * from.pitch) {
      float* target = to + (step * width);
#pragma GCC unroll 4
      for (int strip = 4; strip < 8; ++strip) {
        next.fetch(from, each * line_floats);
        fetch_to_l1(target + (strip * apart));
      }

      const std::array first = load_step(source, from.pitch);
      const std::array second = load_step(source + (each * from.pitch), from.pitch);
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i, target += 2 * apart) {
        hn::StoreU(hn::ConcatLowerLower(Floats(), second[i], first[i]), Floats(), target);
        hn::StoreU(hn::ConcatUpperUpper(Floats(), second[i], first[i]), Floats(), target + apart);
      }
    }
  }
  return column;
}

// Each strip gets several steps at a time, since strips lie so far apart that they compete for the
// same places in the cache. Meanwhile the rows of the next steps are fetched.
template <std::int64_t width, typename Term>
void pack_steps(const Matrix from, Range steps, float* to) {
  constexpr std::int64_t each = std::is_same_v<Term, float> ? 1 : 2;
  constexpr std::int64_t line_terms = line_floats * each;
  constexpr std::int64_t rows_at_once = width < line_floats && each == 2 ? 64 : 16;
  static constexpr std::array<Term, width> zeros{};  // to pair an odd last row with

  const auto* terms = reinterpret_cast<const Term*>(from.first.data);
  const std::int64_t depth = divide_up(from.rows, each);
  for (std::int64_t first = steps.begin; first < steps.end; first += rows_at_once / each) {
    const std::int64_t end = std::min(first + (rows_at_once / each), steps.end);
    RowFetcher<Term> next{terms + (end * each * from.pitch)};

    std::int64_t column = 0;
    if constexpr (2 * width == lane_count) {
      column = pack_whole_lines<width>(from, {first, end}, next, to);
    }
    for (; column < from.columns; column += width) {
      const Term* source = terms + (first * each * from.pitch) + column;
      float* target = to + (column * depth) + (first * width);
      for (std::int64_t step = first; step < end;
           ++step, source += each * from.pitch, target += width) {
        if constexpr (width < line_floats) {
          next.fetch(from, each * width);
        } else {
#pragma GCC unroll 3
          for (std::int64_t i = 0; i < width; i += line_terms) {
            fetch_to_l1(source + (rows_at_once * from.pitch) + i);
            if (each == 2) fetch_to_l1(source + ((rows_at_once + 1) * from.pitch) + i);
          }
        }

        if constexpr (each == 1) {
          copy_filled<width>(source, from.columns - column, target);
        } else {
          const Term* second = (2 * step) + 1 < from.rows ? source + from.pitch : zeros.data();
          copy_paired<width>(source, second, from.columns - column, target);
        }
      }
    }
  }
}

// Lays [terms, columns] out as strips of [steps, width], one after the other. It packs only the
// given steps.
template <std::int64_t width>
void pack_strips(const Matrix& from, Range steps, float* to) {
  if constexpr (multiplies_pairs) {
    if (from.dtype() == DType::bf16) return pack_steps<width, std::uint16_t>(from, steps, to);
  }
  pack_steps<width, float>(from, steps, to);
}

template <std::int64_t width>
void pack_strips(const Factor& from, float* to) {
  const std::int64_t depth = divide_up(from.rows(), terms_in_step(from.stored.dtype()));
  if (!from.transposed) return pack_strips<width>(from.stored, {0, depth}, to);

  for (std::int64_t column = 0; column < from.columns(); column += width) {
    const Range columns{column, std::min(column + width, from.columns())};
    float* strip = to + (column * depth);
    if (columns.size() < width) std::fill_n(strip, depth * width, 0);
    copy_transposed(as_steps(from.stored.some_rows(columns)), {strip, depth, width});
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
