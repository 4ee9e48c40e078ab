// The start of attention in both directions: one head's masked scores, for a block of queries at a
// time. Only the keys that some query of the block sees are scored, and memory is linear in length.
// Factors are copied and padded with zeros to whole patches, so no loop has a remainder. They are
// in bf16 where the CPU multiplies that faster, and otherwise in fp32. Sums are always in fp32.
#if defined(PLAIT_SIMD_ATTENTION_SCORES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ATTENTION_SCORES_H
#undef PLAIT_SIMD_ATTENTION_SCORES_H
#else
#define PLAIT_SIMD_ATTENTION_SCORES_H
#endif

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

// A head's rows are too short and far apart for the CPU to see what comes next.
HWY_INLINE void fetch_row(const Matrix& head, std::int64_t row) {
  if (row >= head.rows) return;
  const std::byte* first = head[row].data;
  const Bytes bytes = head.columns * size_of(head.dtype());
  for (Bytes offset = 0; offset < bytes; offset += line_bytes) fetch_to_l1(first + offset);
}

// Between a head and its padded copy, in either direction.
HWY_NOINLINE inline void copy_head(const Matrix from, const Matrix to, const Matrix head,
                                   float factor = 1) {
  constexpr std::int64_t rows_ahead = 48;
  for (std::int64_t row = -rows_ahead; row < head.rows; ++row) {
    fetch_row(head, row + rows_ahead);
    if (row < 0) continue;
    for_lanes(head.columns, [x = from[row], y = to[row], factor](Lanes at) {
      at.store(y, at.load(x) * splat(factor));
    });
  }
}

inline void copy_padded(const Matrix& from, const Matrix& to) {
  copy_head(from, to, from);
  if (to.columns > from.columns) clear_matrix(to.some_columns({from.columns, to.columns}));
  clear_matrix(to.some_rows({from.rows, to.rows}));
}

inline void copy_unpadded(const Matrix& from, const Matrix& to, float factor = 1) {
  copy_head(from, to, to, factor);
}

inline Terms room_for_transposed(const Matrix& rows, Scratch& scratch) {
  return {scratch.matrix(as_steps(rows).columns, rows.rows), rows.dtype()};
}

// `scores` is padded to whole vectors.
HWY_INLINE void hide(float* scores, Range keys) {
  if (keys.empty()) return;
  for (std::int64_t first = keys.begin / lane_count * lane_count; first < keys.end;
       first += lane_count) {
    const auto before = [&](std::int64_t key) {
      return hn::FirstN(Floats(), std::clamp<std::int64_t>(key - first, 0, lane_count));
    };
    const auto hidden = hn::AndNot(before(keys.begin), before(keys.end));
    hn::Store(hn::IfThenElse(hidden, splat(-infinity), hn::Load(Floats(), scores + first)),
              Floats(), scores + first);
  }
}

// One thread's buffers, and the steps that fill them.
struct Scorer {
  const AttentionPlan& plan;
  DType dtype;                // of the factors
  Matrix k;                   // [keys, depth]
  Matrix v;                   // [keys, depth]
  Terms k_transposed;         // [depth, keys]
  Matrix q;                   // [queries, depth]
  Matrix scores;              // [block, keys], in fp32
  Head kv_head{.index = -1};  // whose keys and values these are

  Scorer(const AttentionPlan& plan, Scratch& scratch)
      : plan(plan),
        dtype(Gemm::pairs_up(plan.q.dtype) ? plan.q.dtype : DType::fp32),
        k(scratch.matrix(padded(plan.k.size(1)), padded(plan.k.size(3)), dtype)),
        v(scratch.matrix(k.rows, k.columns, dtype)),
        k_transposed(room_for_transposed(k, scratch)),
        q(scratch.matrix(round_up(plan.q.size(1), block_queries), k.columns, dtype)),
        scores(scratch.matrix(block_queries, k.rows)) {}

  // Where these sums go to become a factor, which in fp32 is where they are.
  [[nodiscard]] Matrix room_for_factor(const Matrix& sums, Scratch& scratch) const {
    return dtype == DType::fp32 ? sums : scratch.matrix(sums.rows, sums.columns, dtype);
  }

  // Says whether the keys and values have changed, since several query heads may share them.
  bool start_head(Head head) {
    copy_padded(matrix_of(plan.q, head), q);
    if (kv_head == plan.kv_head(head)) return false;

    kv_head = plan.kv_head(head);
    copy_padded(matrix_of(plan.k, kv_head), k);
    copy_padded(matrix_of(plan.v, kv_head), v);
    copy_transposed(as_steps(k), k_transposed.steps);
    return true;
  }

  // Returns the columns of `scores` that it has filled, of those `within` a range of whole patches.
  // There may be none. A query has -∞ for the keys among them that it does not see.
  [[nodiscard]] Range score(Head head, Range queries, Range within) const {
    const Range seen = plan.visible(head, queries);
    const Range keys = intersect({seen.begin / patch_step * patch_step, padded(seen.end)}, within);
    if (keys.empty()) return keys;

    multiply_small({.a = {as_steps(whole_block(q, queries))},
                    .b = k_transposed.some_columns(keys),
                    .y = scores.some_columns(keys),
                    .factor = plan.scale});

    for (std::int64_t query = queries.begin; query < queries.end; ++query) {
      float* row = scores[query - queries.begin].floats();
      const Range visible = plan.visible(head, query);
      hide(row, intersect(keys, {0, visible.begin}));
      hide(row, intersect(keys, {visible.end, keys.end}));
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

// Runs every head through a `Worker`, of which each thread has one. That gets its heads in order,
// and in whole runs of `together`.
template <typename Worker, typename... Arguments>
void for_heads(const Team& team, const AttentionPlan& plan, std::int64_t together, Scratch& scratch,
               const Arguments&... arguments) {
  std::vector<Worker> workers;
  const std::int64_t runs = plan.tasks() / together;
  const std::int64_t threads = std::min<std::int64_t>(team.size(), runs);
  workers.reserve(threads);
  while (std::ssize(workers) < threads) workers.emplace_back(plan, scratch, arguments...);

  team.split(runs, together * plan.task_cost(), [&](Range part, int thread) {
    for (std::int64_t task = part.begin * together; task < part.end * together; ++task) {
      workers[thread].run(plan.head_of(task));
    }
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
