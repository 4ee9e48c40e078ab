// The start of attention in both directions: one head's masked scores, for a block of queries at a
// time. Only the keys that some query of the block sees are scored, and memory is linear in length.
// Everything is copied to fp32 and padded with zeros to whole patches, so no loop has a remainder.
#if defined(PLAIT_SIMD_ATTENTION_SCORES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ATTENTION_SCORES_H
#undef PLAIT_SIMD_ATTENTION_SCORES_H
#else
#define PLAIT_SIMD_ATTENTION_SCORES_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <vector>

#include "kernels/cpu/attention_plan.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/packing.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/small_product.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline constexpr std::int64_t block_queries = 32;

inline std::int64_t padded(std::int64_t count) { return round_up(count, patch_step); }

// The rows of a block of queries, with the padding of the last.
inline Matrix whole_block(const Matrix& all, Range queries) {
  return all.some_rows({queries.begin, queries.begin + block_queries});
}

inline void copy_padded(const Matrix& from, const Matrix& to, float factor = 1) {
  for (std::int64_t row = 0; row < from.rows; ++row) {
    // A head's rows are too short and far apart for the CPU to see what comes next.
    constexpr std::int64_t rows_ahead = 8;
    if (row + rows_ahead < from.rows) {
      for (std::int64_t column = 0; column < from.columns; column += 16) {
        hwy::Prefetch((from[row + rows_ahead] + column).data);
      }
    }
    copy_row(from[row], to[row], from.columns, factor);
  }
  if (to.columns > from.columns) clear_matrix(to.some_columns({from.columns, to.columns}));
  clear_matrix(to.some_rows({from.rows, to.rows}));
}

// One thread's buffers, and the steps that fill them.
struct Scorer {
  const AttentionPlan& plan;
  Matrix k;             // [keys, depth]
  Matrix v;             // [keys, depth]
  Matrix k_transposed;  // [depth, keys]
  Matrix q;             // [queries, depth], scaled
  Matrix scores;        // [block, keys]

  Scorer(const AttentionPlan& plan, Scratch& scratch)
      : plan(plan),
        k(scratch.matrix(padded(plan.k.size(1)), padded(plan.k.size(3)))),
        v(scratch.matrix(k.rows, k.columns)),
        k_transposed(scratch.matrix(k.columns, k.rows)),
        q(scratch.matrix(round_up(plan.q.size(1), block_queries), k.columns)),
        scores(scratch.matrix(block_queries, k.rows)) {}

  void start_head(Head head) const {
    copy_padded(matrix_of(plan.k, plan.kv_head(head)), k);
    copy_padded(matrix_of(plan.v, plan.kv_head(head)), v);
    copy_transposed(k, k_transposed);
    copy_padded(matrix_of(plan.q, head), q, plan.scale);
  }

  // Returns the columns of `scores` that it has filled, of those `within` a range of whole patches.
  // There may be none. A query has -∞ for the keys among them that it does not see.
  [[nodiscard]] Range score(Head head, Range queries, Range within) const {
    const Range seen = plan.visible(head, queries);
    const Range keys = intersect({seen.begin / patch_step * patch_step, padded(seen.end)}, within);
    if (keys.empty()) return keys;

    multiply_small({whole_block(q, queries)}, k_transposed.some_columns(keys),
                   scores.some_columns(keys));

    for (std::int64_t query = queries.begin; query < queries.end; ++query) {
      float* row = scores[query - queries.begin].floats();
      const Range visible = plan.visible(head, query);
      std::fill(row + keys.begin, row + std::clamp(visible.begin, keys.begin, keys.end), -infinity);
      std::fill(row + std::clamp(visible.end, keys.begin, keys.end), row + keys.end, -infinity);
      if (plan.buckets() > 0) plan.add_bias(head, query, row);
    }
    return keys;
  }
};

// What dropout multiplies one query's probabilities by, from some key on.
class KeptKeys {
 public:
  KeptKeys(const AttentionPlan& plan, Head head, std::int64_t query, std::int64_t first_key)
      : dropout_(plan.dropout),
        key_(dropout_.threshold > 0 ? plan.dropout_key(head, query) : 0),
        positions_(plan.key_positions() + first_key) {}

  HWY_INLINE Vector operator()(Lanes at) const {
    if (dropout_.threshold == 0) return splat(dropout_.gain);
    return dropout_factors(dropout_, key_, hn::LoadU(Words(), positions_ + at.index));
  }

 private:
  Dropout dropout_;
  std::uint64_t key_;
  const std::uint32_t* positions_;
};

// Runs every head through a `Worker`, of which each thread has one.
template <typename Worker, typename... Arguments>
void for_heads(const Team& team, const AttentionPlan& plan, Scratch& scratch,
               const Arguments&... arguments) {
  std::vector<Worker> workers;
  const std::int64_t threads = std::min<std::int64_t>(team.size(), plan.tasks());
  workers.reserve(threads);
  while (std::ssize(workers) < threads) workers.emplace_back(plan, scratch, arguments...);

  team.split(plan.tasks(), plan.task_cost(), [&](Range tasks, int thread) {
    for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
      workers[thread].run(plan.head_of(task));
    }
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
