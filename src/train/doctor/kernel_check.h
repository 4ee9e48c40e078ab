// Tries a device's kernels on two small models, which between them use nearly every op.
#pragma once

#include "kernels/device.h"

namespace plait {

// Trains for two steps on `device`, and in fp32 with the CPU's plain kernels. Returns the largest
// relative difference of a loss or a gradient's norm, and fails if rounding cannot explain it.
double check_kernels(Device& device, DType dtype);

}  // namespace plait
