// Products of a few rows with a large matrix, as in generation. They are bound by reading the
// matrix, so it is read once, in its own type, and never packed.

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// For `rows` rows of `x` and four of `weights`, each pair's sum of products.
template <int rows>
HWY_INLINE void dot_four(const Matrix& x, const std::array<Elements, 4>& weights, const Matrix& y) {
  std::array<Vector, std::size_t{4} * rows> sums;
  sums.fill(splat(0));
  for_lanes(x.columns, [&](Lanes at) {
#pragma GCC unroll 4
    for (int column = 0; column < 4; ++column) {
      const Vector weight = at.load(weights[column]);
#pragma GCC unroll 2
      for (int row = 0; row < rows; ++row) {
        Vector& sum = sums[(4 * row) + column];
        sum = hn::MulAdd(at.load(x[row].floats()), weight, sum);
      }
    }
  });
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < y.columns; ++column)
      y[row].floats()[column] += sum_of(sums[(4 * row) + column]);
  }
}

// y += x wᵀ
inline void add_dot_products(const Team& team, const Matrix& x, const Matrix& w, const Matrix& y) {
  team.for_each(divide_up(w.rows, 4), 4 * w.columns, [&](std::int64_t group) {
    const Range columns{4 * group, std::min((4 * group) + 4, w.rows)};
    const auto line = [&](std::int64_t i) { return w[std::min(columns.begin + i, w.rows - 1)]; };
    const std::array weights = {line(0), line(1), line(2), line(3)};

    std::int64_t row = 0;
    for (; row + 2 <= x.rows; row += 2)
      dot_four<2>(x.some_rows({row, row + 2}), weights, y.block({row, row + 2}, columns));
    if (row < x.rows)
      dot_four<1>(x.some_rows({row, row + 1}), weights, y.block({row, row + 1}, columns));
  });
}

// y += x w, eight rows of `w` at a time.
inline void add_scaled_rows(const Team& team, const Matrix& x, const Matrix& w, const Matrix& y) {
  constexpr int step = 8;
  team.split(divide_up(w.columns, lane_count), lane_count * w.rows,
             [&](Range vectors, int /*thread*/) {
               const Range columns{vectors.begin * lane_count,
                                   std::min(vectors.end * lane_count, w.columns)};
               for (std::int64_t first = 0; first < w.rows; first += step) {
                 for (std::int64_t row = 0; row < x.rows; ++row) {
                   std::array<Vector, step> factors;
                   std::array<Elements, step> lines;
                   for (int i = 0; i < step; ++i) {
                     factors[i] = splat(first + i < w.rows ? x[row].floats()[first + i] : 0);
                     lines[i] = w[std::min(first + i, w.rows - 1)] + columns.begin;
                   }

                   float* const sums = y[row].floats() + columns.begin;
                   for_lanes(columns.size(), [&](Lanes at) {
                     Vector sum = at.load(sums);
#pragma GCC unroll 8
                     for (int i = 0; i < step; ++i)
                       sum = hn::MulAdd(factors[i], at.load(lines[i]), sum);
                     at.store(sums, sum);
                   });
                 }
               }
             });
}

inline void multiply_few_rows(Context& context, const Product& product) {
  const auto& [a, b, y, bias, accumulate] = product;
  Scratch scratch(context.workspace);
  const Matrix x = scratch.matrix(y.rows, a.columns());
  const Matrix sums = scratch.matrix(y.rows, y.columns);
  copy_matrix(context.team, a.stored, x);
  clear_matrix(sums);
  for (std::int64_t row = 0; row < y.rows; ++row) {
    if (bias != nullptr) add_row(bias, sums[row].floats(), y.columns);
    if (accumulate) add_row(y[row], sums[row].floats(), y.columns);
  }

  (b.transposed ? add_dot_products : add_scaled_rows)(context.team, x, b.stored, sums);
  copy_matrix(context.team, sums, y);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
