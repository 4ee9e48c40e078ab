#include "kernels/cpu/attention_plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/attention_mask.h"

namespace plait::cpu {
namespace {

// The global position of each index. Zeros follow, up to a multiple of `step`.
std::span<const std::uint32_t> positions_of(const Extent& extent, std::int64_t step,
                                            Scratch& scratch) {
  const std::int64_t padded = round_up(extent.size, step);
  auto* positions = scratch.array<std::uint32_t>(padded);
  std::uint32_t* next = positions;
  for (const Range range : extent.ranges) {
    std::iota(next, next + range.size(), range.begin);
    next += range.size();
  }
  std::fill(next, positions + padded, 0);
  return {positions, next};
}

// How many of the share's indices come before a global position.
std::int64_t count_before(const Extent& extent, std::int64_t position) {
  std::int64_t count = 0;
  for (const Range range : extent.ranges) count += intersect(range, {0, position}).size();
  return count;
}

}  // namespace

Matrix matrix_of(const Tensor& tensor, Head head) {
  const std::int64_t length = tensor.size(1);
  const std::int64_t depth = tensor.size(3);
  return as_matrix(tensor, 2).block({head.row * length, (head.row + 1) * length},
                                    {head.index * depth, (head.index + 1) * depth});
}

AttentionPlan::AttentionPlan(const Attributes& attributes, std::span<const Tensor> inputs,
                             std::int64_t key_step, Scratch& scratch)
    : q(inputs[0]),
      k(inputs[1]),
      v(inputs[2]),
      scale(static_cast<float>(attributes.number("scale"))),
      dropout(attributes.number("rate")),
      noise_(inputs[4].as<std::int64_t>()),
      salt_(attributes.integer("salt")),
      query_positions_(positions_of(q.dims[1], 1, scratch)),
      key_positions_(positions_of(k.dims[1], key_step, scratch)) {
  find_visible(attributes, inputs[3], scratch);
  if (inputs.size() > 5) find_buckets(attributes, inputs[5], scratch);
}

void AttentionPlan::find_visible(const Attributes& attributes, const Tensor& spans,
                                 Scratch& scratch) {
  const bool causal = attributes.flag("causal");
  const std::int64_t window = attributes.integer("window");
  const std::int64_t tokens = q.count(0, 2);

  visible_ = scratch.array<Range>(tokens);
  for (std::int64_t token = 0; token < tokens; ++token) {
    const std::int64_t* span = spans.as<std::int64_t>() + (2 * token);
    const Range keys =
        visible_keys(query_positions_[token % q.size(1)], {span[0], span[1]}, causal, window);
    visible_[token] = {count_before(k.dims[1], keys.begin), count_before(k.dims[1], keys.end)};
  }
}

void AttentionPlan::find_buckets(const Attributes& attributes, const Tensor& bias,
                                 Scratch& scratch) {
  auto* values = scratch.array<float>(bias.count());
  widen(bias.data, bias.dtype, {values, values + bias.count()});
  bias_ = {values, bias.size(0), bias.size(1)};

  const bool causal = attributes.flag("causal");
  const std::int64_t max_distance = attributes.integer("max_distance");
  const std::int64_t last_query = query_positions_.back();
  const std::int64_t offsets = last_query + key_positions_.back() + 1;
  buckets_ = scratch.array<std::int32_t>(offsets);
  for (std::int64_t index = 0; index < offsets; ++index) {
    buckets_[index] = relative_bucket(index - last_query, causal, buckets(), max_distance);
  }
}

Head AttentionPlan::kv_head(Head head) const {
  return {head.row, held_heads(q.dims[2], k.dims[2]).kv_head(head.index)};
}

Range AttentionPlan::visible(Head head, Range queries) const {
  Range hull{k.size(1), 0};
  for (std::int64_t query = queries.begin; query < queries.end; ++query) {
    const Range keys = visible(head, query);
    if (!keys.empty()) hull = {std::min(hull.begin, keys.begin), std::max(hull.end, keys.end)};
  }
  return hull.empty() ? Range{} : hull;
}

std::uint64_t AttentionPlan::dropout_key(Head head, std::int64_t query) const {
  return query_key(row_key(noise_[head.row], salt_), q.dims[2].first() + head.index,
                   query_positions_[query]);
}

void AttentionPlan::add_bias(Head head, std::int64_t query, float* scores) const {
  const Range keys = visible(head, query);
  const std::int32_t* buckets = buckets_for(query);
  const float* bias = bias_.first.floats() + head.index;
  for (std::int64_t key = keys.begin; key < keys.end; ++key) {
    scores[key] += bias[buckets[key_positions_[key]] * bias_.pitch];
  }
}

void AttentionPlan::collect_bias_grad(Head head, std::int64_t query, const float* dscores,
                                      float* dbias) const {
  const Range keys = visible(head, query);
  const std::int32_t* buckets = buckets_for(query);
  for (std::int64_t key = keys.begin; key < keys.end; ++key) {
    dbias[buckets[key_positions_[key]]] += dscores[key];
  }
}

}  // namespace plait::cpu
