#include "bindings/process_group.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"
#include "comm/c10d.h"
#include "comm/nccl.h"
#include "train/launch_gpus.h"

namespace py = pybind11;

namespace plait {
namespace {

std::unique_ptr<Transport> open_gloo_transport(Device& device, const GroupFacts& group,
                                               py::handle open_gloo) {
  const auto open_backend = [=](const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                const std::vector<int>& ranks, int member) {
    const py::gil_scoped_acquire gil;
    try {
      const py::object backend = open_gloo(ranks, member);
      return c10::intrusive_ptr<c10d::Backend>::reclaim_copy(backend.cast<c10d::Backend*>());
    } catch (const py::error_already_set& error) {
      fail("cannot form a Gloo group: {}", py::str(error.value()).cast<std::string>());
    }
  };
  const auto stream_of = [](const Device&) { return c10::Stream(c10::Stream::DEFAULT, c10::kCPU); };
  return open_c10d_transport(device, {.rank = group.rank,
                                      .ranks = group.ranks,
                                      .store = group.store,
                                      .timeout = {.seconds = group.timeout},
                                      .open_backend = open_backend,
                                      .stream_of = stream_of});
}

std::unique_ptr<Transport> open_transport(Device& device, const GroupFacts& group,
                                          py::handle open_gloo) {
#ifdef PLAIT_WITH_CUDA
  if (device.kind() == DeviceKind::cuda) {
    return open_nccl_transport(device, group.rank, group.ranks, group.store,
                               {.seconds = group.timeout});
  }
#endif
  return open_gloo_transport(device, group, open_gloo);
}

// The program chooses, unless its processes are to share too few GPUs.
int own_gpu(const GroupFacts& group) {
  if (!may_share_gpus() || cuda_device_count() == 0) return group.gpu;
  const std::optional<LaunchedRank> place = launched_rank();
  return place && place->ranks_on_host > cuda_device_count() ? take_gpu(*place) : group.gpu;
}

}  // namespace

// The function and the transport last as long as the process. Dropping the one would need the GIL
// on a rank's thread. Closing the other waits for all ranks, which Python's garbage collector may
// do at a different time in each, or on a rank that is leaving with an error.
Membership membership_of(const GroupFacts& group, const py::function& open_gloo) {
  const auto connect = [group, function = py::handle(open_gloo).inc_ref()](Device& device) {
    return std::shared_ptr<Transport>(open_transport(device, group, function).release(),
                                      [](Transport*) {});
  };
  return {.ranks = group.ranks, .gpu = own_gpu(group), .connect = connect};
}

}  // namespace plait
