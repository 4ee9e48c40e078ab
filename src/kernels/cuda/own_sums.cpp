#include "kernels/cuda/own_sums.h"

#include <algorithm>
#include <optional>

#include "kernels/cuda/own_operands.h"

namespace plait::fused {
namespace {

// One crew takes this many elements, unless it can take all that there are and so spare a launch.
constexpr std::int64_t stretch_length = 1 << 13;
constexpr std::int64_t longest_lone_stretch = 1 << 14;

// About as many as the largest GPUs run at once, given the registers that `SumColumns` takes.
constexpr std::int64_t column_threads = 1 << 16;
constexpr std::int64_t fewest_terms_in_line = 16;

Sums sums_of(const plain::Operands& op, std::size_t output) {
  return {.data = floats(op.out[output]), .accumulate = op.call.outputs[output].accumulate};
}

}  // namespace

void sum_elements(const plain::Operands& op, const at::Tensor& x, bool squared,
                  const Launch& launch) {
  const std::int64_t width = x.numel() <= longest_lone_stretch ? x.numel() : stretch_length;
  const std::int64_t stretches = divide_up(x.numel(), width);
  const at::Tensor parts = stretches > 1 ? x.new_empty({stretches}) : at::Tensor();
  launch(SumStretches{.x = floats(x),
                      .sums = stretches > 1 ? Sums{floats(parts), false} : sums_of(op, 0),
                      .squared = squared,
                      .count = x.numel(),
                      .rows = stretches,
                      .width = width},
         format_of(op, x, x.numel()));
  if (stretches > 1) sum_elements(op, parts, /*squared=*/false, launch);
}

void sum_columns(const plain::Operands& op, std::size_t first, SumColumns body,
                 const Launch& launch) {
  const Format format = format_of(op, op.in[0], body.width);
  body.lines = std::min(divide_up(column_threads, body.width / format.pack_size()),
                        divide_up(body.terms, fewest_terms_in_line));

  const auto outputs = static_cast<std::int64_t>(op.out.size() - first);
  const at::Tensor parts = op.in[0].new_empty({outputs, body.lines, body.width}, at::kFloat);
  if (body.x) body.dw_parts = floats(parts[0]);
  if (!body.x || outputs > 1) body.db_parts = floats(parts[-1]);
  launch(body, format);

  const Format wide{.packed = format.packed};
  launch(SumParts{.parts = floats(parts),
                  .outputs = {sums_of(op, first), sums_of(op, op.out.size() - 1)},
                  .columns = body.width,
                  .rows = outputs * body.width / wide.pack_size(),
                  .width = body.lines},
         wide);
}

void embedding_grad(plain::Operands& op, const Launch& launch) {
  const auto [ids, places] =
      op.in[0].flatten().sort(/*stable=*/std::optional(true), /*dim=*/0, /*descending=*/false);
  const Extent& rows = op.call.outputs[0].dims[0];
  const Runs runs{.ids = integers(ids),
                  .first_id = rows.first(),
                  .end_id = rows.first() + rows.size,
                  .padding_id = op.attributes.integer("padding_row")};

  const at::Tensor& dy = op.in[1];
  const at::Tensor pieces = dy.new_empty(dy.sizes(), at::kFloat);
  const Format format = format_of(op, dy, dy.size(-1));
  launch(SumRuns{.runs = runs,
                 .places = integers(places),
                 .dy = values(dy),
                 .pieces = floats(pieces),
                 .lines = ids.numel(),
                 .width = dy.size(-1)},
         format);
  launch(AddRuns{.runs = runs,
                 .pieces = floats(pieces),
                 .table = floats(op.running_sum(0)),
                 .lines = ids.numel(),
                 .width = dy.size(-1)},
         {.packed = format.packed});
}

}  // namespace plait::fused
