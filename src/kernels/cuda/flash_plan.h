// Decides on the host whether flash attention can do a call of `attention`, and restates the call
// in its terms: all rows laid end to end and cut into segments, each of which attends within
// itself.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace plait::fused {

struct FlashPlan {
  // Where each segment starts, and then where the last one ends.
  std::vector<std::int32_t> query_offsets{0};
  std::vector<std::int32_t> key_offsets{0};
  std::int64_t longest_queries = 0;
  std::int64_t longest_keys = 0;

  // Tokens that see only themselves, as padding does. Flash attention's gradient takes 128 rows of
  // scratch memory for each segment, so neighbours among these share one, and the caller replaces
  // their results.
  std::vector<std::int64_t> loners;

  // Flash attention gives each KV head equally many query heads. Where the share does not, the
  // caller copies the KV heads listed here, one for each query head.
  std::vector<std::int64_t> copied_kv_heads;

  std::uint64_t seed = 0;  // of dropout

  // Each row is one long segment, with no window and no dropout.
  bool suits_cudnn = false;
};

// `inputs` are those of `attention`. The forward and the backward pass get the same answer.
std::optional<FlashPlan> plan_flash(const Attributes& attributes, std::span<const Tensor> inputs);

}  // namespace plait::fused
