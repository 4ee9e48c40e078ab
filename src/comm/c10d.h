// Ranks that talk through one of PyTorch's c10d back ends, which is how Plait reaches NCCL.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/intrusive_ptr.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "comm/hosts.h"
#include "comm/store.h"
#include "comm/timeout.h"
#include "kernels/device.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace plait {

struct C10dOptions {
  int rank = 0;
  int ranks = 1;
  StoreAddress store;
  Timeout timeout;
  std::string host = host_name();
  bool groups_by_host = false;  // whether the ranks may be renumbered, as by `group_by_host`

  // Makes this rank's back end for a group, whose members all get the same, empty store.
  std::function<c10::intrusive_ptr<c10d::Backend>(c10::intrusive_ptr<c10d::Store> store,
                                                  const std::vector<int>& ranks, int member)>
      open_backend;

  // The stream on which a Device queues its work.
  std::function<c10::Stream(const Device&)> stream_of;
};

std::unique_ptr<Transport> open_c10d_transport(Device& device, C10dOptions options);

}  // namespace plait
