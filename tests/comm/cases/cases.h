// What every transport must do, at any number of ranks. A case throws if it finds a fault, so it
// runs alike in a test's threads and in launched processes.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "kernels/device.h"

namespace plait {

// Floating-point elements on a device.
class Array {
 public:
  Array(Device& device, const std::vector<float>& values, DType dtype = DType::fp32);

  [[nodiscard]] Buffer buffer() const { return buffer_; }
  [[nodiscard]] std::vector<float> values() const;

 private:
  Device* device_;
  Memory memory_;
  Buffer buffer_;
};

std::vector<int> all_ranks(const Transport& transport);

void run_transport_cases(Device& device, Transport& transport);

}  // namespace plait
