// Attention, and the merging of two results.

#include <array>
#include <cmath>

#include "kernels/cpu/simd/attention_scores.h"
#include "kernels/cpu/simd/one_query.h"
#include "kernels/cpu/simd/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

class Attender {
 public:
  Attender(const AttentionPlan& plan, Scratch& scratch, const Call& call)
      : plan_(plan),
        call_(call),
        scorer_(plan, scratch),
        v_(room_for_terms(scorer_.v, scratch)),
        odds_(scorer_.room_for_factor(scorer_.scores, scratch)),
        o_(scratch.matrix(block_queries, scorer_.v.columns)) {}

  void run(Head head) {
    if (scorer_.start_head(head)) make_terms(scorer_.v, v_);
    const Blocks blocks(plan_.q.size(1), block_queries, block_queries);
    for (std::int64_t block = 0; block < blocks.size(); ++block) attend(head, blocks[block]);
  }

 private:
  void attend(Head head, Range queries) const {
    const Range keys = scorer_.score(head, queries, {0, scorer_.k.rows});
    const Matrix scores = scorer_.scores.some_columns(keys);
    const Matrix odds = odds_.some_columns(keys);
    const Matrix o = matrix_of(call_.outputs[0], head);

    // Each pass takes all rows, so that one row need not wait for the last.
    std::array<float, block_queries> peaks{};
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      peaks[row] = row_peak(scores[row].floats(), keys.size());
    }

    // The division by each query's mass waits for the product, which has fewer elements.
    std::array<float, block_queries> masses{};
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      float* x = scores[row].floats();
      const Elements y = odds[row];
      const KeptKeys kept(plan_, head, queries.begin + row, keys.begin);
      Vector sums = splat(0);
      for_whole_lanes(keys.size(), [&, x, y, kept, peak = splat(peaks[row])](Lanes at) {
        const Vector value = exponential(at.load(x) - peak);
        sums += value;
        at.store(y, value * kept(at));
      });
      masses[row] = sum_of(sums);
      fetch_row(o, queries.begin + row);
    }

    if (!keys.empty()) multiply_small({.a = {as_steps(odds)}, .b = v_.some_rows(keys), .y = o_});
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      const std::int64_t query = queries.begin + row;
      call_.outputs[1].as<float>()[plan_.lse_index(head, query)] =
          peaks[row] + std::log(masses[row]);
      if (masses[row] == 0) {
        clear_row(o[query], o.columns);
      } else {
        copy_row(o_[row], o[query], o.columns, 1 / masses[row]);
      }
    }
  }

  const AttentionPlan& plan_;
  const Call& call_;
  Scorer scorer_;
  Terms v_;      // [keys, depth]
  Matrix odds_;  // [block, keys]
  Matrix o_;     // [block, depth]
};

inline void attention(Context& context, const Call& call) {
  Scratch scratch(context.workspace);
  const AttentionPlan plan(call.attributes, call.inputs, patch_step, scratch);
  if (plan.q.size(1) == 1 && plan.dropout.threshold == 0) {
    for_heads<OneQueryAttender>(context.team, plan, /*together=*/1, scratch, call);
  } else {
    for_heads<Attender>(context.team, plan, /*together=*/1, scratch, call);
  }
}

inline void merge_attention(Context& context, const Call& call) {
  const Matrix firsts = as_matrix(call.inputs[0]);
  const Matrix seconds = as_matrix(call.inputs[2]);
  const Matrix merged = as_matrix(call.outputs[0]);

  context.team.for_each(merged.rows, merged.columns, [&](std::int64_t row) {
    const float first_lse = call.inputs[1].as<float>()[row];
    const float second_lse = call.inputs[3].as<float>()[row];
    const float lse = log_add_exp(first_lse, second_lse);
    call.outputs[1].as<float>()[row] = lse;

    const Vector first_share = splat(std::exp(first_lse - std::max(lse, lowest_float)));
    const Vector second_share = splat(std::exp(second_lse - std::max(lse, lowest_float)));
    for_lanes(merged.columns, [&](Lanes at) {
      at.store(merged[row],
               (at.load(firsts[row]) * first_share) + (at.load(seconds[row]) * second_share));
    });
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
