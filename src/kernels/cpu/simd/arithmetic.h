// Copies, sums, scaling and dropout.

#include <cstdint>
#include <span>

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline void copy(Context& context, const Call& call) {
  const Elements x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  context.team.split(y.count(), 1, [&](Range part, int /*thread*/) {
    deliver(x + part.begin, y, part.begin, part.size());
  });
}

inline void scale(Context& context, const Call& call) {
  const Elements x = call.inputs[0];
  const Elements y = call.outputs[0];
  const auto factor = static_cast<float>(call.attributes.number("factor"));
  context.team.split(call.outputs[0].count(), 1, [&](Range part, int /*thread*/) {
    copy_row(x + part.begin, y + part.begin, part.size(), factor);
  });
}

inline void add(Context& context, const Call& call) {
  const std::int64_t period = call.inputs[1].count();

  context.team.split(call.outputs[0].count(), 1, [&](Range part, int /*thread*/) {
    for (std::int64_t first = part.begin; first < part.end;) {
      const std::int64_t count = std::min(period - (first % period), part.end - first);
      const Elements a = Elements(call.inputs[0]) + first;
      const Elements b = Elements(call.inputs[1]) + (first % period);
      const Elements y = Elements(call.outputs[0]) + first;
      for_lanes(count, [=](Lanes at) { at.store(y, at.load(a) + at.load(b)); });
      first += count;
    }
  });
}

inline void sum(Context& context, const Call& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  deliver_column_sums(context.team, {x, x.count() / y.count(), y.count()}, y);
}

// Short blocks are summed in fp32 and their sums in fp64, so the error does not grow with the size.
inline void total(Context& context, const Call& call) {
  const bool squared = call.attributes.flag("squared");
  const Blocks blocks(call.inputs[0].count(), 2048);
  Scratch scratch(context.workspace);
  const std::span sums(scratch.array<double>(blocks.size()), blocks.size());

  context.team.for_each(blocks.size(), blocks[0].size(), [&](std::int64_t block) {
    float* x = call.inputs[0].as<float>() + blocks[block].begin;
    sums[block] = sum_lanes(blocks[block].size(), [=](Lanes at) {
      const Vector value = at.load(x);
      return squared ? value * value : value;
    });
  });
  deliver_sum(sums, call.outputs[0]);
}

inline std::int64_t global_index(const Extent& extent, std::int64_t local) {
  const Range* range = extent.ranges.data();
  for (; local >= range->size(); ++range) local -= range->size();
  return range->begin + local;
}

// Where a line along the last dimension starts, within the unsplit row of the batch.
inline std::int64_t global_start(const Tensor& x, std::int64_t line) {
  std::int64_t start = 0;
  std::int64_t stride = x.dims.back().whole;
  for (std::size_t dim = x.dims.size() - 2; dim > 0; --dim) {
    start += global_index(x.dims[dim], line % x.size(dim)) * stride;
    line /= x.size(dim);
    stride *= x.dims[dim].whole;
  }
  return start;
}

inline void dropout(Context& context, const Call& call) {
  Tensor input = call.inputs[0];
  if (input.dims.size() == 1) input.dims.push_back({.size = 1, .whole = 1, .ranges = {{0, 1}}});

  const Matrix lines = as_matrix(input);
  const std::int64_t lines_per_row = lines.rows / input.size(0);
  const auto* noise = call.inputs[1].as<std::int64_t>();
  const std::int64_t salt = call.attributes.integer("salt");
  const Dropout mask(call.attributes.number("rate"));

  context.team.for_each(lines.rows, lines.columns, [&](std::int64_t line) {
    const std::uint64_t key = row_key(noise[line / lines_per_row], salt);
    const std::int64_t start = global_start(input, line);
    Elements x = lines[line];
    Elements y = Elements(call.outputs[0]) + (line * lines.columns);

    for (const Range range : input.dims.back().ranges) {
      for_lanes(range.size(), [=](Lanes at) {
        const auto first = static_cast<std::uint32_t>(start + range.begin + at.index);
        at.store(y, at.load(x) * dropout_factors(mask, key, hn::Iota(Words(), first)));
      });
      x = x + range.size();
      y = y + range.size();
    }
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
