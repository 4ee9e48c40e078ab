// Cross-entropy from one share of the vocabulary's logits.

#include <cmath>
#include <span>

#include "base/batch.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline void log_sum_exp(Context& context, const Call& call) {
  const Matrix logits = as_matrix(call.inputs[0]);
  auto* lse = call.outputs[0].as<float>();

  context.team.for_each(logits.rows, logits.columns, [&](std::int64_t token) {
    const Elements x = logits[token];
    const float peak = row_peak(x, logits.columns);
    const float mass =
        sum_lanes(logits.columns, [=](Lanes at) { return exponential(at.load(x) - splat(peak)); });
    lse[token] = peak + std::log(mass);
  });
}

inline void cross_entropy(Context& context, const Call& call) {
  const Matrix logits = as_matrix(call.inputs[0]);
  const std::int64_t first_word = call.inputs[0].dims.back().first();
  const Matrix lse_parts = as_matrix(call.inputs[1], 1);
  const auto* labels = call.inputs[2].as<std::int64_t>();
  const float weight = *call.inputs[3].as<float>();
  const Matrix dlogits = as_matrix(call.outputs[1]);

  Scratch scratch(context.workspace);
  const std::span losses(scratch.array<double>(logits.rows), logits.rows);

  context.team.for_each(logits.rows, logits.columns, [&](std::int64_t token) {
    const Elements x = logits[token];
    const Elements dx = dlogits[token];
    losses[token] = 0;
    if (labels[token] == no_label) {
      clear_row(dx, logits.columns);
      return;
    }

    float lse = -infinity;
    for (std::int64_t part = 0; part < lse_parts.rows; ++part) {
      lse = log_add_exp(lse, lse_parts[part].floats()[token]);
    }

    // The label's logit is read first, since `dx` may be `x`.
    const std::int64_t label = labels[token] - first_word;
    const bool held = label >= 0 && label < logits.columns;
    if (held) losses[token] = lse - element(x, label);

    for_lanes(logits.columns, [=](Lanes at) {
      at.store(dx, exponential(at.load(x) - splat(lse)) * splat(weight));
    });
    if (held) set_element(dx, label, weight * std::expm1(-losses[token]));
  });
  deliver_sum(losses, call.outputs[0]);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
