// Half-open index ranges, which is how Plait describes every share of a tensor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace plait {

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] constexpr std::int64_t size() const { return end - begin; }
  [[nodiscard]] constexpr bool empty() const { return end <= begin; }
  bool operator==(const Range&) const = default;
};

// Ascending ranges that do not overlap.
using Ranges = std::vector<Range>;

constexpr Range intersect(Range a, Range b) {
  const std::int64_t begin = std::max(a.begin, b.begin);
  return {.begin = begin, .end = std::max(begin, std::min(a.end, b.end))};
}

// Part `index` of `parts` near-equal ones. The first parts take the remainder.
constexpr Range even_part(Range whole, std::int64_t index, std::int64_t parts) {
  const std::int64_t size = whole.size() / parts;
  const std::int64_t longer = whole.size() % parts;
  const std::int64_t begin = whole.begin + (index * size) + std::min(index, longer);
  return {.begin = begin, .end = begin + size + (index < longer ? 1 : 0)};
}

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

}  // namespace plait
