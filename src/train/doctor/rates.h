// Measures what the planner needs to know, each in a fraction of a second. Rates are in FLOPs or
// bytes a second.
#pragma once

#include <vector>

#include "comm/communicator.h"
#include "io/file.h"
#include "kernels/device.h"
#include "plan/cluster.h"

namespace plait {

double measure_matmul(Device& device, DType dtype);
double measure_memory(Device& device);

// The part of the time in which this thread, when it is busy, gets a core.
double measure_core_share();

// Of copies from pinned memory to a GPU.
double measure_host_link(Device& device);

// The rate and latency at which a ring of `ranks` would sum as these do. They all call it together.
Link measure_link(Device& device, Transport& transport, const std::vector<int>& ranks,
                  LinkKind kind);

// Writing and reading back, as offload does.
double measure_disk(const Path& folder);

}  // namespace plait
