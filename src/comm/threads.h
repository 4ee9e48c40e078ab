// Ranks as threads of one process. They may share one device, so one GPU can test any layout.
#pragma once

#include <functional>

#include "comm/communicator.h"
#include "comm/hosts.h"
#include "comm/timeout.h"
#include "kernels/device.h"

namespace plait {

using RankMain = std::function<void(Device&, Transport&)>;

// Runs `main` on a thread for each rank, and returns when all have. Ranks take the GPUs in turn. If
// one throws, the others' transfers fail, and the first error is thrown again here: an InputError
// as it is, and any other as a RunError that names the rank.
void run_on_threads(int ranks, const DeviceOptions& device, const RankMain& main,
                    const Timeout& timeout = {});

// The same, with sums arranged as if the ranks were on these hosts.
void run_on_threads(const HostNames& hosts, const DeviceOptions& device, const RankMain& main,
                    const Timeout& timeout = {});

}  // namespace plait
