// Layer norm, and RMS norm, which is layer norm with no mean and no bias.

#include <cmath>

#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

template <bool is_centered>
void normalize(Context& context, const Call& call) {
  const Matrix inputs = as_matrix(call.inputs[0]);
  const Matrix outputs = as_matrix(call.outputs[0]);
  const Elements w = call.inputs[1];
  const Elements b = is_centered ? call.inputs[2] : Elements();
  const auto eps = static_cast<float>(call.attributes.number("eps"));
  const std::int64_t width = inputs.columns;

  context.team.for_each(inputs.rows, width, [&](std::int64_t row) {
    const Elements x = inputs[row];
    const Elements y = outputs[row];

    float mean = 0;
    if constexpr (is_centered) {
      mean = sum_lanes(width, [=](Lanes at) { return at.load(x); }) / width;
      call.outputs[1].as<float>()[row] = mean;
    }
    const float squares = sum_lanes(width, [=](Lanes at) {
      const Vector deviation = at.load(x) - splat(mean);
      return deviation * deviation;
    });
    const float rstd = 1 / std::sqrt((squares / width) + eps);
    call.outputs.back().as<float>()[row] = rstd;

    for_lanes(width, [=](Lanes at) {
      const Vector scaled = (at.load(x) - splat(mean)) * splat(rstd) * at.load(w);
      at.store(y, is_centered ? scaled + at.load(b) : scaled);
    });
  });
}

// With n the normalized row and g = dy w: dx = rstd (g - mean(g) - n mean(g n)).
template <bool is_centered>
void normalize_grad(Context& context, const Call& call) {
  const Matrix upstream = as_matrix(call.inputs[0]);
  const Matrix inputs = as_matrix(call.inputs[1]);
  const Matrix downstream = as_matrix(call.outputs[0]);
  const Elements w = call.inputs[2];
  const std::int64_t width = inputs.columns;

  // Each group of rows has its own sums for dw and db, so threads share none.
  const Blocks groups(inputs.rows, 32, 1);
  Scratch scratch(context.workspace);
  const Matrix dw_parts = scratch.matrix(groups.size(), width);
  const Matrix db_parts = scratch.matrix(groups.size(), width);

  context.team.for_each(groups.size(), groups[0].size() * width, [&](std::int64_t group) {
    float* dw = dw_parts[group].floats();
    float* db = db_parts[group].floats();
    clear_row(dw, width);
    clear_row(db, width);

    for (std::int64_t row = groups[group].begin; row < groups[group].end; ++row) {
      const Elements dy = upstream[row];
      const Elements x = inputs[row];
      const Elements dx = downstream[row];
      const Vector mean = splat(is_centered ? call.inputs[3].as<float>()[row] : 0);
      const Vector rstd = splat(call.inputs.back().as<float>()[row]);

      Vector sum_g = splat(0);
      Vector sum_gn = splat(0);
      for_lanes(width, [&, dy, x, w](Lanes at) {
        const Vector d = at.load(dy);
        const Vector n = (at.load(x) - mean) * rstd;
        const Vector g = d * at.load(w);
        sum_g += g;
        sum_gn += g * n;
        at.add_to(dw, d * n);
        if constexpr (is_centered) at.add_to(db, d);
      });

      const Vector mean_g = splat(is_centered ? sum_of(sum_g) / width : 0);
      const Vector mean_gn = splat(sum_of(sum_gn) / width);
      for_lanes(width, [=](Lanes at) {
        const Vector n = (at.load(x) - mean) * rstd;
        at.store(dx, rstd * ((at.load(dy) * at.load(w)) - mean_g - (n * mean_gn)));
      });
    }
  });

  deliver_column_sums(context.team, dw_parts, call.outputs[1]);
  if constexpr (is_centered) deliver_column_sums(context.team, db_parts, call.outputs[2]);
}

inline constexpr Kernel layer_norm = normalize<true>;
inline constexpr Kernel layer_norm_grad = normalize_grad<true>;
inline constexpr Kernel rms_norm = normalize<false>;
inline constexpr Kernel rms_norm_grad = normalize_grad<false>;

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
