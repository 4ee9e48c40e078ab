// A GPU as a Device: one CUDA stream, and memory from LibTorch's caching allocator.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace plait {

std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options);

}  // namespace plait
