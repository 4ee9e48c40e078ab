// Named dimensions. A name is a role, such as `heads`, and a strategy says which roles to split.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/range.h"

namespace plait {

struct Dim {
  std::string name;
  std::int64_t size = 1;

  // How many indices of a sibling dimension read each of these: the query heads for each KV head.
  // The dimension is split as its readers are, so neighbouring ranks may both hold an index.
  std::int64_t readers = 1;

  // The value has only one of several consecutive parts of the indices that its rank holds.
  int tile = 0;
  int tiles = 1;

  bool operator==(const Dim&) const = default;
};

using Shape = std::vector<Dim>;

struct Type {
  DType dtype = DType::fp32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

// The roles that the compiler knows. A dimension with any other name is never split.
namespace role {
constexpr const char* batch = "batch";
constexpr const char* seq = "seq";
constexpr const char* source = "source";  // an encoder's length
constexpr const char* heads = "heads";
constexpr const char* kv_heads = "kv_heads";
constexpr const char* mlp = "mlp";
constexpr const char* vocab = "vocab";
constexpr const char* vocab_part = "vocab_part";  // an index for each rank's words, or tile of them
constexpr const char* height = "height";          // of an image
constexpr const char* channels = "channels";

// Those that tensor parallelism splits, from the most preferred.
constexpr std::array<std::string_view, 6> of_tensor_parallelism = {heads, kv_heads,   mlp,
                                                                   vocab, vocab_part, channels};
}  // namespace role

inline bool is_length(std::string_view name) { return name == role::seq || name == role::source; }

inline bool has_tensor_role(const Dim& dim) {
  return std::ranges::count(role::of_tensor_parallelism, dim.name) > 0;
}

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t product = 1;
  for (const Dim& dim : shape) product *= even_part({.end = dim.size}, dim.tile, dim.tiles).size();
  return product;
}

inline std::optional<int> tile_of(const Shape& shape) {
  for (const Dim& dim : shape) {
    if (dim.tiles > 1) return dim.tile;
  }
  return std::nullopt;
}

inline Shape operator+(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

}  // namespace plait
