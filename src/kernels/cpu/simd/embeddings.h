// Embeddings: looked up in a table, or rotary.

#include <span>

#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline void embedding(Context& context, const Call& call) {
  const auto* ids = call.inputs[0].as<std::int64_t>();
  const Matrix table = as_matrix(call.inputs[1], 1);
  const std::int64_t first_id = call.inputs[1].dims[0].first();
  const Matrix y = as_matrix(call.outputs[0], call.inputs[0].dims.size());

  context.team.for_each(y.rows, y.columns, [&](std::int64_t token) {
    const std::int64_t row = ids[token] - first_id;
    if (row >= 0 && row < table.rows) {
      copy_row(table[row], y[token], y.columns);
    } else {
      clear_row(y[token], y.columns);
    }
  });
}

// Each thread owns some rows of the table, and picks out the tokens that land there.
inline void embedding_grad(Context& context, const Call& call) {
  const auto* ids = call.inputs[0].as<std::int64_t>();
  const Matrix dy = as_matrix(call.inputs[1], call.inputs[0].dims.size());
  const Matrix dtable = as_matrix(call.outputs[0], 1);
  const std::int64_t first_id = call.outputs[0].dims[0].first();
  const std::int64_t padding = call.attributes.integer("padding_row");

  context.team.split(dtable.rows, dtable.columns, [&](Range owned, int /*thread*/) {
    if (!call.outputs[0].accumulate) clear_matrix(dtable.some_rows(owned));

    for (std::int64_t token = 0; token < dy.rows; ++token) {
      const std::int64_t row = ids[token] - first_id;
      if (row < owned.begin || row >= owned.end || ids[token] == padding) continue;
      add_row(dy[token], dtable[row].floats(), dy.columns);
    }
  });
}

inline void rope(Context& context, const Call& call) {
  const Matrix inputs = as_matrix(call.inputs[0], 2);
  const Matrix outputs = as_matrix(call.outputs[0], 2);
  const std::int64_t half = call.inputs[0].size(3) / 2;
  const auto cosine_scale = static_cast<float>(call.attributes.number("scale"));
  const float sine_scale = call.attributes.flag("inverse") ? -cosine_scale : cosine_scale;
  const Matrix rotations =
      context.rotations.of(context.team, std::span(call.inputs[1].as<std::int64_t>(), inputs.rows),
                           call.attributes.numbers("frequencies"));

  context.team.for_each(inputs.rows, inputs.columns, [&](std::int64_t token) {
    float* cosines = rotations[token].floats();
    float* sines = cosines + half;
    for (std::int64_t first = 0; first < inputs.columns; first += 2 * half) {
      const Elements x = inputs[token] + first;
      const Elements y = outputs[token] + first;
      for_lanes(half, [=](Lanes at) {
        const Lanes beyond{at.index + half, at.count};
        const Vector low = at.load(x);
        const Vector high = beyond.load(x);
        const Vector cosine = at.load(cosines) * splat(cosine_scale);
        const Vector sine = at.load(sines) * splat(sine_scale);
        at.store(y, (low * cosine) - (high * sine));
        beyond.store(y, (high * cosine) + (low * sine));
      });
    }
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
