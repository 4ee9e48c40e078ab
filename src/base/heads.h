// Which KV head each query head reads, among the heads that a rank holds.
#pragma once

#include <cstdint>

#include "base/range.h"

namespace plait {

struct HeldHeads {
  Range queries;
  Range keys;
  std::int64_t readers;  // of each KV head in the unsplit model

  // Both indices count from the rank's first.
  [[nodiscard]] constexpr std::int64_t kv_head(std::int64_t head) const {
    return ((queries.begin + head) / readers) - keys.begin;
  }

  // Whether the rank has equally many readers for each of its KV heads.
  [[nodiscard]] constexpr bool is_even() const {
    if (queries.size() % keys.size() != 0) return false;
    const std::int64_t each = queries.size() / keys.size();
    for (std::int64_t head = 0; head < queries.size(); ++head) {
      if (kv_head(head) != head / each) return false;
    }
    return true;
  }
};

}  // namespace plait
