// What both directions of attention need to know about a call: its sizes, mask, dropout and bias,
// restated in the indices of this rank's share.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/workspace.h"
#include "kernels/dropout.h"
#include "kernels/tensor.h"

namespace plait::cpu {

// One head of one row of the batch, which is one thread's task.
struct Head {
  std::int64_t row = 0;
  std::int64_t index = 0;

  bool operator==(const Head&) const = default;
};

// The [length, depth] of one head in a tensor of [batch, length, heads, depth].
Matrix matrix_of(const Tensor& tensor, Head head);

class AttentionPlan {
 public:
  // `inputs` are those of the `attention` op. The key positions are padded to `key_step`.
  AttentionPlan(const Attributes& attributes, std::span<const Tensor> inputs, std::int64_t key_step,
                Scratch& scratch);

  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const float scale;
  const Dropout dropout;

  [[nodiscard]] std::int64_t heads() const { return q.size(2); }
  [[nodiscard]] std::int64_t tasks() const { return q.size(0) * heads(); }
  [[nodiscard]] std::int64_t task_cost() const { return q.size(1) * k.size(1) * q.size(3); }
  [[nodiscard]] Head head_of(std::int64_t task) const { return {task / heads(), task % heads()}; }
  [[nodiscard]] Head kv_head(Head head) const;

  // Where a query's log-sum-exp is in [batch, length, heads].
  [[nodiscard]] std::int64_t lse_index(Head head, std::int64_t query) const {
    return (((head.row * q.size(1)) + query) * heads()) + head.index;
  }

  // The keys that a query sees. They are adjacent, since a share's positions ascend.
  [[nodiscard]] Range visible(Head head, std::int64_t query) const {
    return visible_[(head.row * q.size(1)) + query];
  }

  // The least range that holds the keys of all these queries.
  [[nodiscard]] Range visible(Head head, Range queries) const;

  [[nodiscard]] std::uint64_t dropout_key(Head head, std::int64_t query) const;
  [[nodiscard]] const std::uint32_t* key_positions() const { return key_positions_.data(); }

  // Zero without a bias.
  [[nodiscard]] std::int64_t buckets() const { return bias_.rows; }

  // `scores` and `dscores` are one query's, for all keys. `dbias` is one head's, by bucket.
  void add_bias(Head head, std::int64_t query, float* scores) const;
  void collect_bias_grad(Head head, std::int64_t query, const float* dscores, float* dbias) const;

 private:
  void find_visible(const Attributes& attributes, const Tensor& spans, Scratch& scratch);
  void find_buckets(const Attributes& attributes, const Tensor& bias, Scratch& scratch);

  // Indexed by a key's position.
  [[nodiscard]] const std::int32_t* buckets_for(std::int64_t query) const {
    return buckets_ + (query_positions_.back() - query_positions_[query]);
  }

  const std::int64_t* noise_;
  std::int64_t salt_;
  std::span<const std::uint32_t> query_positions_;
  std::span<const std::uint32_t> key_positions_;
  Range* visible_ = nullptr;         // [batch, length]
  Matrix bias_;                      // [buckets, heads], in fp32
  std::int32_t* buckets_ = nullptr;  // by key - query + the last query, in positions
};

}  // namespace plait::cpu
