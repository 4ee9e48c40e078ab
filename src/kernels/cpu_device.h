// The host as a Device. All work is done by the time that its call returns.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace plait {

std::unique_ptr<Device> open_cpu_device(const DeviceOptions& options);

}  // namespace plait
