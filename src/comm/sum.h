// The arithmetic of a reduction: terms are added in order, in fp32, and rounded once.
#pragma once

#include <span>

#include "comm/communicator.h"
#include "kernels/device.h"

namespace plait {

// Device memory that grows to the largest request, so that a steady step allocates nothing.
class Scratch {
 public:
  explicit Scratch(Device& stream) : stream_(stream) {}

  // Ends the life of what it returned before.
  std::byte* take(Bytes bytes);

 private:
  Device& stream_;
  Memory memory_;
  Bytes bytes_ = 0;
};

// Each term has the count of `total`, which may be one of them.
void sum_terms(Device& stream, std::span<const Buffer> terms, Buffer total, Scratch& scratch);

// `to` has the size of `from`, and may be the same memory.
void copy_buffer(Device& stream, Buffer from, Buffer to);

}  // namespace plait
