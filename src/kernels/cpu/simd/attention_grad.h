// The gradient of attention.

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/kernel_sizes.h"
#include "kernels/attention_mask.h"
#include "kernels/cpu/simd/attention_scores.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// Where query heads leave their gradients for what they share with others.
struct SharedGradients {
  std::int64_t together;  // so many adjacent heads leave one sum in `dk` and `dv`
  Tensor dk;              // [batch, keys, heads / together, depth]
  Tensor dv;              // [batch, keys, heads / together, depth]
  Matrix dbias;           // [batch, buckets × heads]
};

// With P the probabilities and M dropout's factors: dV = (P M)ᵀ dO, dS = P (M dO Vᵀ - dO·O),
// dQ = dS K and dK = dSᵀ Q.
class AttentionDifferentiator {
 public:
  AttentionDifferentiator(const AttentionPlan& plan, Scratch& scratch, const Call& call,
                          const SharedGradients& shared)
      : plan_(plan),
        call_(call),
        shared_(shared),
        scorer_(plan, scratch),
        k_(room_for_terms(scorer_.k, scratch)),
        v_transposed_(room_for_transposed(scorer_.v, scratch)),
        q_(room_for_terms(scorer_.q, scratch)),
        o_(scratch.matrix(scorer_.q.rows, scorer_.v.columns, scorer_.dtype)),
        do_(scratch.matrix(o_.rows, o_.columns, scorer_.dtype)),
        do_terms_(room_for_terms(do_, scratch)),
        expected_(scratch.array<float>(o_.rows)),
        dodds_(scratch.matrix(block_queries, scorer_.k.rows)),
        odds_(scorer_.room_for_factor(scorer_.scores, scratch)),
        odds_terms_(room_for_terms(odds_, scratch)),
        dscores_(scorer_.room_for_factor(dodds_, scratch)),
        dscores_terms_(room_for_terms(dscores_, scratch)),
        dq_(scratch.matrix(scorer_.q.rows, scorer_.k.columns)),
        dk_(scratch.matrix(scorer_.k.rows, scorer_.k.columns)),
        dv_(scratch.matrix(scorer_.v.rows, scorer_.v.columns)),
        dbias_(scratch.array<float>(plan.buckets())) {}

  void run(Head head) {
    if (scorer_.start_head(head)) {
      make_terms(scorer_.k, k_);
      copy_transposed(as_steps(scorer_.v), v_transposed_.steps);
    }
    make_terms(scorer_.q, q_);
    copy_padded(matrix_of(call_.inputs[0], head), do_);
    make_terms(do_, do_terms_);
    copy_padded(matrix_of(call_.inputs[1], head), o_);
    find_expected();
    clear_matrix(dq_);
    clear_row(dbias_, plan_.buckets());
    if (head.index % shared_.together == 0) {
      clear_matrix(dk_);
      clear_matrix(dv_);
    }

    // The five matrices of a stretch of keys stay in the cache while all queries pass. A bias is
    // applied to whole rows, so with one there is a single stretch.
    const Blocks stretches(dk_.rows, plan_.buckets() > 0 ? dk_.rows : 256, patch_step);
    const Blocks blocks(plan_.q.size(1), block_queries, block_queries);
    for (std::int64_t stretch = 0; stretch < stretches.size(); ++stretch) {
      for (std::int64_t block = 0; block < blocks.size(); ++block) {
        differentiate(head, blocks[block], stretches[stretch]);
      }
    }

    copy_unpadded(dq_, matrix_of(call_.outputs[0], head), plan_.scale);
    if ((head.index + 1) % shared_.together == 0) {
      const Head sum{head.row, head.index / shared_.together};
      copy_unpadded(dk_, matrix_of(shared_.dk, sum), plan_.scale);
      copy_unpadded(dv_, matrix_of(shared_.dv, sum));
    }
    for (std::int64_t bucket = 0; bucket < plan_.buckets(); ++bucket) {
      shared_.dbias[head.row].floats()[(bucket * plan_.heads()) + head.index] = dbias_[bucket];
    }
  }

 private:
  // dO·O is summed in the order of dO Vᵀ, so they cancel exactly for a query with a single key.
  void find_expected() const {
    const Matrix o = as_steps(o_);
    const Matrix upstream = as_steps(do_);
    const auto add = [&](Vector& sums, Vector a, Vector b) {
      if (scorer_.dtype == DType::fp32) return add_product(sums, a, b);
      add_step<multiplies_pairs>(sums, a, b);
    };

    std::array<Vector, lane_count> left;
    std::array<Vector, lane_count> right;
    for (std::int64_t query = 0; query < o.rows; query += lane_count) {
      Vector sums = splat(0);
      for (std::int64_t first = 0; first < o.columns; first += lane_count) {
        transpose_square(upstream[query].floats() + first, upstream.pitch,
                         reinterpret_cast<float*>(left.data()), lane_count);
        transpose_square(o[query].floats() + first, o.pitch, reinterpret_cast<float*>(right.data()),
                         lane_count);
        for (std::int64_t i = 0; i < lane_count; ++i) add(sums, left[i], right[i]);
      }
      hn::StoreU(sums, Floats(), expected_ + query);
    }
  }

  void differentiate(Head head, Range queries, Range within) const {
    const Range keys = scorer_.score(head, queries, within);
    if (keys.empty()) return;

    multiply_small({.a = {as_steps(whole_block(do_, queries))},
                    .b = v_transposed_.some_columns(keys),
                    .y = dodds_.some_columns(keys)});
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      differentiate_softmax(head, queries.begin + row, row, keys);
    }
    multiply_small({.a = {as_steps(dscores_.some_columns(keys))},
                    .b = k_.some_rows(keys),
                    .y = whole_block(dq_, queries),
                    .accumulate = true});

    const auto sum_over_queries = [&](const Matrix& by_key, const Terms& room, const Terms& b,
                                      const Matrix& y) {
      const Range rows{0, queries.size()};
      const Terms terms = room.some_rows(rows).some_columns(keys);
      make_terms(by_key.block(rows, keys), terms);
      multiply_small({.a = transpose(terms.steps),
                      .b = b.some_rows(queries),
                      .y = y.some_rows(keys),
                      .accumulate = true});
    };
    sum_over_queries(dscores_, dscores_terms_, q_, dk_);
    sum_over_queries(odds_, odds_terms_, do_terms_, dv_);
  }

  // Makes one row of `odds_` and of `dscores_`.
  void differentiate_softmax(Head head, std::int64_t query, std::int64_t row, Range keys) const {
    const float lse =
        std::max(call_.inputs[2].as<float>()[plan_.lse_index(head, query)], lowest_float);
    const Vector expected = splat(expected_[query]);

    float* scores = scorer_.scores[row].floats() + keys.begin;
    float* dodds = dodds_[row].floats() + keys.begin;
    const Elements odds = odds_[row] + keys.begin;
    const Elements dscores = dscores_[row] + keys.begin;
    const bool has_bias = plan_.buckets() > 0;
    const KeptKeys kept(plan_, head, query, keys.begin);
    for_whole_lanes(keys.size(), [=](Lanes at) {
      const Vector probability = exponential(at.load(scores) - splat(lse));
      const Vector factor = kept(at);
      const Vector dscore = probability * hn::MulSub(factor, at.load(dodds), expected);
      at.store(odds, probability * factor);
      at.store(dscores, dscore);
      if (has_bias) at.store(dodds, dscore);  // which sums them before they are rounded
    });
    if (has_bias) plan_.collect_bias_grad(head, query, dodds_[row].floats(), dbias_);
  }

  const AttentionPlan& plan_;
  const Call& call_;
  const SharedGradients& shared_;
  Scorer scorer_;
  Terms k_;             // [keys, depth]
  Terms v_transposed_;  // [depth, keys]
  Terms q_;             // [queries, depth]
  Matrix o_;            // [queries, depth]
  Matrix do_;           // [queries, depth]
  Terms do_terms_;
  float* expected_;  // [queries]  dO·O
  Matrix dodds_;     // [block, keys]  dO Vᵀ
  Matrix odds_;      // [block, keys]  P M
  Terms odds_terms_;
  Matrix dscores_;  // [block, keys]  dS
  Terms dscores_terms_;
  Matrix dq_;     // [queries, depth]
  Matrix dk_;     // [keys, depth]
  Matrix dv_;     // [keys, depth]
  float* dbias_;  // [buckets]
};

// Gives each KV head the sum over the query heads that read it, which may be none.
inline void sum_readers(const Team& team, const AttentionPlan& plan, const Tensor& by_reader,
                        const Tensor& output) {
  const Matrix terms = as_matrix(by_reader, 2);
  const Matrix sums = as_matrix(output, 2);
  const std::int64_t depth = output.size(3);

  std::vector<Range> readers(output.size(2));
  for (std::int64_t head = 0; head < plan.heads(); ++head) {
    Range& own = readers[plan.kv_head({.index = head}).index];
    own = {own.empty() ? head : own.begin, head + 1};
  }

  team.for_each(sums.rows, terms.columns, [&](std::int64_t token) {
    float* x = terms[token].floats();
    Elements y = sums[token];
    for (const Range heads : readers) {
      for_lanes(depth, [=](Lanes at) {
        Vector sum = splat(0);
        for (std::int64_t head = heads.begin; head < heads.end; ++head)
          sum += at.load(x + (head * depth));
        at.store(y, sum);
      });
      y = y + depth;
    }
  });
}

inline void attention_grad(Context& context, const Call& call) {
  Scratch scratch(context.workspace);
  const AttentionPlan plan(call.attributes, std::span(call.inputs).subspan(3), patch_step, scratch);

  const HeldHeads held = held_heads(plan.q.dims[2], plan.k.dims[2]);
  const bool is_direct = takes_readers_together(plan.k.size(0), held, context.team.size());
  const auto by_reader = [&](Tensor gradient) {
    if (is_direct) return gradient;
    gradient.dtype = DType::fp32;
    gradient.dims[2] = plan.q.dims[2];
    gradient.data = scratch.bytes(gradient.bytes());
    return gradient;
  };
  const SharedGradients shared{
      .together = is_direct ? plan.heads() / plan.k.size(2) : 1,
      .dk = by_reader(call.outputs[1]),
      .dv = by_reader(call.outputs[2]),
      .dbias = scratch.matrix(plan.q.size(0), plan.buckets() * plan.heads())};

  for_heads<AttentionDifferentiator>(context.team, plan, shared.together, scratch, call, shared);
  if (!is_direct) {
    sum_readers(context.team, plan, shared.dk, call.outputs[1]);
    sum_readers(context.team, plan, shared.dv, call.outputs[2]);
  }
  if (call.outputs.size() > 3) deliver_column_sums(context.team, shared.dbias, call.outputs[3]);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
