#include <c10/util/Logging.h>

#include <algorithm>
#include <cstdlib>

// PyTorch 2.16 has only a newer back end for NCCL. Only the older one has run on a GPU.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "comm/c10d.h"
#include "comm/nccl.h"
#include "kernels/cuda/device.h"

namespace plait {
namespace {

// When a rank fails, LibTorch would have each of its peers print stack traces and write a dump,
// which buries the cause. A fault of NCCL's own still arrives, as an exception.
void quiet_libtorch() {
  FLAGS_caffe2_log_level = c10::GLOG_FATAL;
  c10::initLogging();  // which reads TORCH_CPP_LOG_LEVEL
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/0);
}

}  // namespace

std::unique_ptr<Transport> open_nccl_transport(Device& device, int rank, int ranks,
                                               const StoreAddress& store, Timeout timeout,
                                               bool groups_by_host) {
  // A thread that waits for a hung GPU spins, so the watchdog takes it for busy. NCCL's own limit
  // ends such a job, and is longer so that the watchdog can name a rank first.
  const auto limit = std::chrono::duration_cast<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::max(2 * timeout.seconds, 120.0)));
  timeout.standstill_seconds = 60;  // all members wait while NCCL connects them
  if (timeout.give_up) quiet_libtorch();
  const at::Device gpu = cuda_stream_of(device).device();

  const auto open_backend = [=](c10::intrusive_ptr<c10d::Store> group_store,
                                const std::vector<int>& members, int member) {
    // Streams of high priority come from a pool of their own, so none is also a Device's.
    auto options = NcclBackend::Options::create(/*is_high_priority_stream=*/true);
    options->timeout = limit;
    options->global_ranks_in_group.assign(members.begin(), members.end());
    auto backend = c10::make_intrusive<NcclBackend>(
        std::move(group_store), member, static_cast<int>(members.size()), std::move(options));

    // Otherwise the first transfer connects, and hangs unless every member takes part in it.
    backend->setBoundDeviceId(gpu);
    backend->eagerConnectSingleDevice(gpu);
    return backend;
  };

  return open_c10d_transport(device, {.rank = rank,
                                      .ranks = ranks,
                                      .store = store,
                                      .timeout = timeout,
                                      .groups_by_host = groups_by_host,
                                      .open_backend = open_backend,
                                      .stream_of = cuda_stream_of});
}

}  // namespace plait
