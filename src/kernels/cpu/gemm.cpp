#include "kernels/cpu/gemm.h"

#include "base/kernel_sizes.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/simd.h"

namespace plait::cpu {
namespace {

// Whether Plait's own kernel takes these 16-bit factors as they are.
bool runs_in_pairs(const Product& product) {
  const auto& [a, b, y, bias, accumulate] = product;
  const auto has_whole_pairs = [](const Matrix& terms) {
    return terms.columns % 2 == 0 && terms.pitch % 2 == 0;
  };
  return Gemm::pairs_up(a.stored.dtype()) && (a.transposed || has_whole_pairs(a.stored)) &&
         (!b.transposed || has_whole_pairs(b.stored));
}

}  // namespace

Product Product::part(Range rows, Range columns) const {
  const Range depth{0, a.columns()};
  return {.a = a.block(rows, depth),
          .b = b.block(depth, columns),
          .y = y.block(rows, columns),
          .bias = bias != nullptr ? bias + columns.begin : nullptr,
          .accumulate = accumulate};
}

Product Product::slice(Range depth) const {
  return {.a = a.block({0, y.rows}, depth),
          .b = b.block(depth, {0, y.columns}),
          .y = y,
          .bias = depth.begin == 0 ? bias : nullptr,
          .accumulate = accumulate || depth.begin > 0};
}

Gemm::Gemm(const Team& team, Workspace& workspace) : team_(team), workspace_(workspace) {
#ifdef PLAIT_WITH_ONEDNN
  onednn_ = open_onednn(team.size());
#endif
}

Gemm::~Gemm() = default;

void Gemm::multiply(const Product& product) {
  const Blocks rows(product.y.rows, tile_side);
  const Blocks columns(product.y.columns, tile_side);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (std::int64_t column = 0; column < columns.size(); ++column) {
      multiply_tile(product.part(rows[row], columns[column]));
    }
  }
}

void Gemm::multiply_tile(const Product& product) {
  const Matrix& y = product.y;
  const Blocks slices(product.a.columns(), slice_depth);

  // A 16-bit result is rounded once, from the whole sum.
  Scratch scratch(workspace_);
  const bool in_pairs = runs_in_pairs(product);
  const std::int64_t depth_at_once = in_pairs ? 2 * block_steps(true) : slice_depth;
  const bool direct = y.dtype() == DType::fp32 || (product.a.columns() <= depth_at_once &&
                                                   (in_pairs || takes_as_it_is(y.dtype())));
  Product sums = product;
  if (!direct) sums.y = scratch.matrix(y.rows, y.columns);

  for (std::int64_t slice = 0; slice < slices.size(); ++slice) {
    multiply_slice(sums.slice(slices[slice]));
  }
  if (!direct) convert(team_, sums.y, y);
}

void Gemm::multiply_slice(const Product& product) {
  if (product.a.stored.dtype() == DType::fp32 || runs_in_pairs(product)) {
    return multiply_packed(team_, workspace_, product);
  }

  Scratch scratch(workspace_);
  const Factor a = in_arithmetic_type(product.a, scratch);
  const Blocks panels(product.y.columns, panel_columns);
  for (std::int64_t index = 0; index < panels.size(); ++index) {
    Scratch panel_scratch(workspace_);
    Product panel = product.part({0, product.y.rows}, panels[index]);
    panel.a = a;
    panel.b = in_arithmetic_type(panel.b, panel_scratch);
    if (a.stored.dtype() == DType::fp32) {
      multiply_packed(team_, workspace_, panel);
    } else {
      onednn_->multiply(panel, panel_scratch);
    }
  }
}

bool Gemm::takes_as_it_is(DType dtype) const {
  return dtype == DType::fp32 || (onednn_ && onednn_->has_arithmetic(dtype));
}

Factor Gemm::in_arithmetic_type(const Factor& factor, Scratch& scratch) const {
  if (takes_as_it_is(factor.stored.dtype())) return factor;

  const Matrix wide = scratch.matrix(factor.stored.rows, factor.stored.columns);
  convert(team_, factor.stored, wide);
  return {.stored = wide, .transposed = factor.transposed};
}

bool Gemm::pairs_up(DType dtype) { return dtype == DType::bf16 && has_pair_products(); }

}  // namespace plait::cpu
