// Which keys a query sees, and with what bias. All indices are global.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "base/heads.h"
#include "base/range.h"
#include "kernels/tensor.h"

namespace plait {

// `span` is the query's row of `spans`. A `window` of 0 is no window. The result may be empty.
constexpr Range visible_keys(std::int64_t query, Range span, bool causal, std::int64_t window) {
  return intersect(span, {.begin = window > 0 ? query - window + 1 : span.begin,
                          .end = causal ? query + 1 : span.end});
}

inline HeldHeads held_heads(const Extent& heads, const Extent& kv_heads) {
  return {.queries = heads.ranges.front(),
          .keys = kv_heads.ranges.front(),
          .readers = heads.whole / kv_heads.whole};
}

// For each query head of a share, the index of its KV head within the share of those.
inline std::vector<std::int64_t> local_kv_heads(const Extent& heads, const Extent& kv_heads) {
  const HeldHeads held = held_heads(heads, kv_heads);
  std::vector<std::int64_t> local(heads.size);
  for (std::int64_t head = 0; head < heads.size; ++head) local[head] = held.kv_head(head);
  return local;
}

// T5's row of the bias table for `offset` = key - query. Near offsets have a bucket each, and far
// ones share buckets of logarithmic width.
inline std::int64_t relative_bucket(std::int64_t offset, bool causal, std::int64_t buckets,
                                    std::int64_t max_distance) {
  const std::int64_t per_side = causal ? buckets : buckets / 2;
  const std::int64_t side = !causal && offset > 0 ? per_side : 0;
  const std::int64_t distance = causal ? std::max<std::int64_t>(-offset, 0) : std::abs(offset);
  const std::int64_t exact = per_side / 2;
  if (distance < exact) return side + distance;

  // Each step rounds as in transformers, which decides the distances on a bucket's edge.
  const float growth = std::log(static_cast<float>(distance) / static_cast<float>(exact));
  const auto most_growth =
      static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
  const float beyond = growth / most_growth * static_cast<float>(per_side - exact);
  return side + std::min(exact + static_cast<std::int64_t>(beyond), per_side - 1);
}

// The buckets of the offsets from -reach to reach. Those beyond `max_distance` share the last.
inline std::vector<std::int64_t> relative_buckets(std::int64_t reach, bool causal,
                                                  std::int64_t buckets, std::int64_t max_distance) {
  std::vector<std::int64_t> table;
  for (std::int64_t offset = -reach; offset <= reach; ++offset) {
    table.push_back(relative_bucket(offset, causal, buckets, max_distance));
  }
  return table;
}

}  // namespace plait
