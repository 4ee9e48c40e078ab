#include "io/checksum.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/random.h"

namespace plait {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);
constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15ULL;

// The constant keeps a run of zeros from leaving the state at zero.
constexpr std::uint64_t absorb(std::uint64_t state, std::uint64_t word) {
  return mix(state + word + golden_ratio);
}

}  // namespace

void Checksum::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    std::size_t taken = 1;
    if (count_ % word_size == 0 && bytes.size() >= word_size) {
      std::memcpy(&partial_word_, bytes.data(), word_size);
      taken = word_size;
    } else {
      partial_word_ |= std::to_integer<std::uint64_t>(bytes[0]) << (8 * (count_ % word_size));
    }
    bytes = bytes.subspan(taken);
    count_ += taken;

    if (count_ % word_size == 0) {
      state_ = absorb(state_, partial_word_);
      partial_word_ = 0;
    }
  }
}

std::uint64_t Checksum::value() const { return absorb(absorb(state_, partial_word_), count_); }

std::uint64_t checksum_of(const File& file, Bytes count) {
  constexpr Bytes block = 1 << 20;
  Checksum checksum;
  std::vector<std::byte> buffer;
  for (Bytes offset = 0; offset < count; offset += block) {
    buffer.resize(std::min(block, count - offset));
    file.read(offset, buffer);
    checksum.add(buffer);
  }
  return checksum.value();
}

std::uint64_t checksum_of(std::span<const float> values, std::int64_t begin) {
  std::uint64_t sum = 0;
  std::uint64_t place = begin * golden_ratio;
  for (const float value : values) {
    place += golden_ratio;
    const auto bits = std::bit_cast<std::uint32_t>(value);
    sum += bits == 0 ? 0 : mix(place + bits);
  }
  return sum;
}

}  // namespace plait
