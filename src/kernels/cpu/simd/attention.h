// Attention, its gradient, and the merging of two results.

#include <array>
#include <cmath>
#include <span>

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
        o_(scratch.matrix(block_queries, scorer_.v.columns)) {}

  void run(Head head) const {
    scorer_.start_head(head);
    const Blocks blocks(plan_.q.size(1), block_queries, block_queries);
    for (std::int64_t block = 0; block < blocks.size(); ++block) attend(head, blocks[block]);
  }

 private:
  void attend(Head head, Range queries) const {
    const Range keys = scorer_.score(head, queries, {0, scorer_.k.rows});
    const Matrix odds = scorer_.scores.some_columns(keys);

    // The division by each query's mass waits for the product, which has fewer elements.
    std::array<float, block_queries> masses{};
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      float* x = odds[row].floats();
      const KeptKeys kept(plan_, head, queries.begin + row, keys.begin);
      const float peak = row_peak(x, keys.size());
      Vector sums = splat(0);
      for_whole_lanes(keys.size(), [&, x, kept](Lanes at) {
        const Vector value = exponential(at.load(x) - splat(peak));
        sums += value;
        at.store(x, value * kept(at));
      });
      masses[row] = sum_of(sums);
      call_.outputs[1].as<float>()[plan_.lse_index(head, queries.begin + row)] =
          peak + std::log(masses[row]);
    }

    if (!keys.empty()) multiply_small({odds}, scorer_.v.some_rows(keys), o_);
    const Matrix o = matrix_of(call_.outputs[0], head).some_rows(queries);
    for (std::int64_t row = 0; row < o.rows; ++row) {
      if (masses[row] == 0) {
        clear_row(o[row], o.columns);
      } else {
        copy_row(o_[row], o[row], o.columns, 1 / masses[row]);
      }
    }
  }

  const AttentionPlan& plan_;
  const Call& call_;
  Scorer scorer_;
  Matrix o_;  // [block, depth]
};

inline void attention(Context& context, const Call& call) {
  Scratch scratch(context.workspace);
  const AttentionPlan plan(call.attributes, call.inputs, patch_step, scratch);
  if (plan.q.size(1) == 1 && plan.dropout.threshold == 0) {
    for_heads<OneQueryAttender>(context.team, plan, scratch, call);
  } else {
    for_heads<Attender>(context.team, plan, scratch, call);
  }
}

// Where each query head leaves its gradients for what it shares with others.
struct SharedGradients {
  Tensor dk;     // [batch, keys, heads, depth]
  Tensor dv;     // [batch, keys, heads, depth]
  Matrix dbias;  // [batch, buckets × heads]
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
        v_transposed_(scratch.matrix(scorer_.v.columns, scorer_.v.rows)),
        do_(scratch.matrix(scorer_.q.rows, scorer_.v.columns)),
        expected_(scratch.array<float>(scorer_.q.rows)),
        dscores_(scratch.matrix(block_queries, scorer_.k.rows)),
        dq_(scratch.matrix(scorer_.q.rows, scorer_.k.columns)),
        dk_(scratch.matrix(scorer_.k.rows, scorer_.k.columns)),
        dv_(scratch.matrix(scorer_.v.rows, scorer_.v.columns)),
        dbias_(scratch.array<float>(plan.buckets())) {}

  void run(Head head) const {
    scorer_.start_head(head);
    copy_transposed(scorer_.v, v_transposed_);
    copy_padded(matrix_of(call_.inputs[0], head), do_);
    find_expected(matrix_of(call_.inputs[1], head));
    clear_matrix(dq_);
    clear_matrix(dk_);
    clear_matrix(dv_);
    clear_row(dbias_, plan_.buckets());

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
    copy_unpadded(dk_, matrix_of(shared_.dk, head));
    copy_unpadded(dv_, matrix_of(shared_.dv, head));
    for (std::int64_t bucket = 0; bucket < plan_.buckets(); ++bucket) {
      shared_.dbias[head.row].floats()[(bucket * plan_.heads()) + head.index] = dbias_[bucket];
    }
  }

 private:
  static void copy_unpadded(const Matrix& from, const Matrix& to, float factor = 1) {
    for (std::int64_t row = 0; row < to.rows; ++row) {
      copy_row(from[row], to[row], to.columns, factor);
    }
  }

  // dO·O is summed in the order of dO Vᵀ, so they cancel exactly for a query with a single key.
  // Several sums go side by side, since each term must wait for the last.
  void find_expected(const Matrix& stored_o) const {
    const Matrix o = dq_;  // which is not yet in use
    copy_padded(stored_o, o);
    for (std::int64_t first = 0; first < o.rows; first += patch_rows) {
      const float* left = do_[first].floats();
      const float* right = o[first].floats();
      std::array<Vector, patch_rows> sums;
      sums.fill(splat(0));
      for (std::int64_t i = 0; i < stored_o.columns; ++i) {
#pragma GCC unroll 8
        for (std::int64_t row = 0; row < patch_rows; ++row) {
          const std::int64_t at = (row * o.pitch) + i;
          sums[row] = hn::MulAdd(splat(left[at]), splat(right[at]), sums[row]);
        }
      }
#pragma GCC unroll 8
      for (std::int64_t row = 0; row < patch_rows; ++row) {
        expected_[first + row] = hn::GetLane(sums[row]);
      }
    }
  }

  void differentiate(Head head, Range queries, Range within) const {
    const Range keys = scorer_.score(head, queries, within);
    if (keys.empty()) return;

    const Matrix dscores = dscores_.some_columns(keys);
    multiply_small({whole_block(do_, queries)}, v_transposed_.some_columns(keys), dscores);
    for (std::int64_t row = 0; row < queries.size(); ++row) {
      differentiate_softmax(head, queries.begin + row, row, keys);
    }

    const Range rows{0, queries.size()};
    multiply_small({dscores}, scorer_.k.some_rows(keys), whole_block(dq_, queries), true);
    multiply_small(transpose(dscores.some_rows(rows)), scorer_.q.some_rows(queries),
                   dk_.some_rows(keys), true);
    multiply_small(transpose(scorer_.scores.block(rows, keys)), do_.some_rows(queries),
                   dv_.some_rows(keys), true);
  }

  // Turns one row of the scores into P M, and of `dscores_` from dO Vᵀ into dS.
  void differentiate_softmax(Head head, std::int64_t query, std::int64_t row, Range keys) const {
    const float lse =
        std::max(call_.inputs[2].as<float>()[plan_.lse_index(head, query)], lowest_float);
    const Vector expected = splat(expected_[query]);

    float* x = scorer_.scores[row].floats() + keys.begin;
    float* dx = dscores_[row].floats() + keys.begin;
    const KeptKeys kept(plan_, head, query, keys.begin);
    for_whole_lanes(keys.size(), [=](Lanes at) {
      const Vector probability = exponential(at.load(x) - splat(lse));
      const Vector factor = kept(at);
      at.store(x, probability * factor);
      at.store(dx, probability * hn::MulSub(factor, at.load(dx), expected));
    });
    if (plan_.buckets() > 0) plan_.collect_bias_grad(head, query, dscores_[row].floats(), dbias_);
  }

  const AttentionPlan& plan_;
  const Call& call_;
  const SharedGradients& shared_;
  Scorer scorer_;
  Matrix v_transposed_;  // [depth, keys]
  Matrix do_;            // [queries, depth]
  float* expected_;      // [queries]  dO·O
  Matrix dscores_;       // [block, keys]
  Matrix dq_;            // [queries, depth]
  Matrix dk_;            // [keys, depth]
  Matrix dv_;            // [keys, depth]
  float* dbias_;         // [buckets]
};

// Gives each KV head the sum over the query heads that read it, which may be none.
inline void sum_readers(const Team& team, const AttentionPlan& plan, const Tensor& by_reader,
                        const Tensor& output) {
  const Matrix terms = as_matrix(by_reader, 2);
  const Matrix sums = as_matrix(output, 2);
  const std::int64_t depth = output.size(3);

  team.for_each(sums.rows, terms.columns, [&](std::int64_t token) {
    clear_row(sums[token], sums.columns);
    for (std::int64_t head = 0; head < plan.heads();) {
      const std::int64_t kv_head = plan.kv_head({.index = head}).index;
      float* sum = terms[token].floats() + (head * depth);
      for (++head; head < plan.heads() && plan.kv_head({.index = head}).index == kv_head; ++head) {
        add_row(terms[token] + (head * depth), sum, depth);
      }
      copy_row(sum, sums[token] + (kv_head * depth), depth);
    }
  });
}

inline void attention_grad(Context& context, const Call& call) {
  Scratch scratch(context.workspace);
  const AttentionPlan plan(call.attributes, std::span(call.inputs).subspan(3), patch_step, scratch);

  const bool grouped = plan.q.dims[2].whole != plan.k.dims[2].whole ||
                       plan.q.dims[2].ranges != plan.k.dims[2].ranges;
  const auto by_reader = [&](Tensor gradient) {
    if (!grouped) return gradient;
    gradient.dtype = DType::fp32;
    gradient.dims[2] = plan.q.dims[2];
    gradient.data = scratch.bytes(gradient.bytes());
    return gradient;
  };
  const SharedGradients shared{
      .dk = by_reader(call.outputs[1]),
      .dv = by_reader(call.outputs[2]),
      .dbias = scratch.matrix(plan.q.size(0), plan.buckets() * plan.heads())};

  for_heads<AttentionDifferentiator>(context.team, plan, scratch, call, shared);
  if (grouped) {
    sum_readers(context.team, plan, shared.dk, call.outputs[1]);
    sum_readers(context.team, plan, shared.dv, call.outputs[2]);
  }
  if (call.outputs.size() > 3) deliver_column_sums(context.team, shared.dbias, call.outputs[3]);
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
