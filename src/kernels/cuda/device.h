// A GPU as a Device: one CUDA stream, and memory from LibTorch's caching allocator.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace c10 {
class Stream;
}

namespace plait {

std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options);

// The stream of a device that `open_cuda_device` or its `side_stream` made.
c10::Stream cuda_stream_of(const Device& device);

}  // namespace plait
