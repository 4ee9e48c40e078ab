// Ranks as processes with a GPU each, which talk through NCCL.
#pragma once

#include <memory>

#include "comm/communicator.h"
#include "comm/store.h"
#include "comm/timeout.h"
#include "kernels/device.h"

namespace plait {

// Forming a group blocks until all its members do. If it `groups_by_host`, the transport's rank may
// differ from `rank`. Only in a build with PLAIT_WITH_CUDA.
std::unique_ptr<Transport> open_nccl_transport(Device& device, int rank, int ranks,
                                               const StoreAddress& store, Timeout timeout,
                                               bool groups_by_host = false);

}  // namespace plait
