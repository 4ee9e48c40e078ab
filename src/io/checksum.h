// 64-bit hashes that detect change and damage, and are no defence against forgery. Token files and
// checkpoints store them, so their definitions are part of those formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/file.h"

namespace plait {

// The result does not depend on how the stream is cut into calls.
class Checksum {
 public:
  void add(std::span<const std::byte> bytes);
  [[nodiscard]] std::uint64_t value() const;

 private:
  std::uint64_t state_ = 0;
  std::uint64_t partial_word_ = 0;
  std::uint64_t count_ = 0;
};

// Of the file's first `count` bytes.
std::uint64_t checksum_of(const File& file, Bytes count);

// Of a tensor's elements from `begin` on. A tensor's checksum is the sum of its parts', so ranks
// can each take theirs, in any layout. Zeros add nothing, so elements that no rank writes need
// none.
std::uint64_t checksum_of(std::span<const float> values, std::int64_t begin);

}  // namespace plait
