#include "kernels/cuda/flash_plan.h"

#include <algorithm>
#include <tuple>

#include "base/kernel_sizes.h"
#include "kernels/attention_mask.h"
#include "kernels/dropout.h"

namespace plait::fused {
namespace {

constexpr std::int64_t most_loners_in_segment = 128;

// cuDNN takes a good part of a second to compile for a shape, so rows of odd lengths do without it.
constexpr std::int64_t cudnn_length_multiple = 256;

// Segments are the second dimension of a CUDA grid.
constexpr std::size_t most_segments = 65'535;

std::span<const std::int64_t> on_host(const Tensor& tensor) {
  return {reinterpret_cast<const std::int64_t*>(tensor.host),
          static_cast<std::size_t>(tensor.count())};
}

bool is_whole(const Extent& extent) { return extent.size == extent.whole; }

// Cuts the rows into segments. False if the host does not know their spans, if those do not tile
// the keys in order, or if the mask depends on positions and a segment's queries are not its keys.
bool cut_segments(FlashPlan& plan, const Attributes& attributes, const Tensor& spans,
                  std::int64_t keys) {
  const bool positional = attributes.flag("causal") || attributes.integer("window") > 0;
  const bool all_keys = attributes.flag("all_keys");
  if (!all_keys && spans.host == nullptr) return false;

  const std::int64_t queries = spans.size(1);
  const auto bounds = all_keys ? std::span<const std::int64_t>() : on_host(spans);
  const auto span_of = [&](std::int64_t query) {
    if (all_keys) return Range{.end = keys};
    return Range{.begin = bounds[2 * query], .end = bounds[(2 * query) + 1]};
  };

  const std::int64_t count = spans.count(0, 2);
  std::int64_t loners_in_segment = 0;
  for (Range own; own.end < count;) {
    own = {.begin = own.end, .end = own.end + 1};
    const std::int64_t row = own.begin / queries;
    const Range span = span_of(own.begin);
    while (own.end < (row + 1) * queries && span_of(own.end) == span) ++own.end;

    const Range seen{.begin = (row * keys) + span.begin, .end = (row * keys) + span.end};
    if (seen.empty() || seen.begin != plan.key_offsets.back()) return false;
    if (positional && seen != own) return false;

    const bool loner = own.size() == 1 && seen == own;
    if (loner) plan.loners.push_back(own.begin);
    if (loner && loners_in_segment % most_loners_in_segment != 0) {
      plan.query_offsets.pop_back();
      plan.key_offsets.pop_back();
    }
    loners_in_segment = loner ? loners_in_segment + 1 : 0;

    plan.longest_queries = std::max(plan.longest_queries, own.end - plan.query_offsets.back());
    plan.longest_keys = std::max(plan.longest_keys, seen.end - plan.key_offsets.back());
    plan.query_offsets.push_back(static_cast<std::int32_t>(own.end));
    plan.key_offsets.push_back(static_cast<std::int32_t>(seen.end));
  }
  return plan.key_offsets.back() == spans.size(0) * keys;
}

std::vector<std::int64_t> kv_heads_to_copy(const Extent& heads, const Extent& kv_heads) {
  if (held_heads(heads, kv_heads).is_even()) return {};
  return local_kv_heads(heads, kv_heads);
}

}  // namespace

std::optional<FlashPlan> plan_flash(const Attributes& attributes, std::span<const Tensor> inputs) {
  const auto& [q, k, spans, noise] = std::tie(inputs[0], inputs[1], inputs[3], inputs[4]);
  const double rate = attributes.number("rate");
  const bool has_bias = inputs.size() > 5;
  if (!suits_flash(q.dtype, q.size(3), rate, has_bias)) return {};
  if (!is_whole(q.dims[1]) || !is_whole(k.dims[1])) return {};
  if (noise.host == nullptr) return {};

  FlashPlan plan;
  if (!cut_segments(plan, attributes, spans, k.size(1))) return {};

  // With one query in each segment, flash attention takes a path for decoding, whose lse differs.
  if (plan.longest_queries == 1 || plan.query_offsets.size() - 1 > most_segments) return {};

  plan.copied_kv_heads = kv_heads_to_copy(q.dims[2], k.dims[2]);
  plan.suits_cudnn = std::ssize(plan.query_offsets) == q.size(0) + 1 && plan.loners.empty() &&
                     plan.copied_kv_heads.empty() && rate == 0 &&
                     attributes.integer("window") == 0 && q.size(3) <= 128 &&
                     q.size(1) == k.size(1) && q.size(1) % cudnn_length_multiple == 0;
  plan.seed = q.dims[2].first();
  for (const std::int64_t row : on_host(noise)) {
    plan.seed = random_word(row_key(row, attributes.integer("salt")), plan.seed);
  }
  return plan;
}

}  // namespace plait::fused
