// A 64-bit hash of a stream of bytes. It detects change and damage, and is no defence against
// forgery. Token files store it, so its definition is part of their format.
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

}  // namespace plait
