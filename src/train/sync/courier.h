// Sums values over the islands, in the form in which they travel.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/range.h"
#include "base/sync.h"
#include "comm/communicator.h"
#include "kernels/device.h"

namespace plait {

// int8's codes run from minus this to this.
constexpr float largest_code = 127;

// Rounds `values` to what can travel: to bf16, or for int8 to whole multiples of `unit`, which they
// then count.
void round_off(Compression compression, float unit, std::span<float> values);

class Courier {
 public:
  // Forms a group with the ranks that have this one's place in the other islands, so all ranks
  // construct theirs together. It has room for `capacity` elements.
  Courier(const Sync& sync, std::int64_t capacity, Device& device, Transport& world);

  // Values that are rounded off go in, and after their journey the sums come out.
  void put(std::int64_t at, std::span<const float> values);
  void get(std::int64_t at, std::span<float> sums);

  // Sends one of `legs` equal parts of the first `count` elements, and returns at once.
  void start(std::int64_t count, std::int64_t leg = 0, std::int64_t legs = 1);
  void wait();

  // Beside all that, uncompressed, and at once: sums up to `Parcel::usual_size` values in place.
  void sum_exactly(std::span<float> values);

 private:
  [[nodiscard]] DType wire_type() const;
  [[nodiscard]] std::byte* address(int island, std::int64_t at) const;

  Sync sync_;
  std::int64_t capacity_;
  int island_;
  Device& device_;
  std::vector<std::byte> encoded_;

  // In this order, so that no transfer outlives its buffers.
  Memory wire_;  // [capacity], or [island, capacity] where the islands trade codes
  Memory exact_;
  std::unique_ptr<Communicator> peers_;
  std::vector<Wait> in_flight_;
};

}  // namespace plait
