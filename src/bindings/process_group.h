// Makes a process a rank of the job that Python's torch.distributed has joined.
#pragma once

#include <pybind11/pytypes.h>

#include "api/engine.h"
#include "comm/store.h"

namespace plait {

struct GroupFacts {
  int rank = 0;
  int ranks = 1;
  int gpu = 0;
  StoreAddress store;
  double timeout = 0;  // in seconds
};

// LibTorch has no headers for Gloo, so on a CPU `open_gloo(ranks, member)` makes each group.
Membership membership_of(const GroupFacts& group, const pybind11::function& open_gloo);

}  // namespace plait
