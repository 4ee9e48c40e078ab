// Which GPU an NCCL rank gets.
#pragma once

#include "train/launch.h"

namespace plait {

// Whether PLAIT_SHARE_GPUS lets a host have more NCCL ranks than GPUs.
bool may_share_gpus();

// Refuses a host whose GPUs cannot serve that many NCCL ranks.
void check_gpus(int ranks_on_host);

// The index of this rank's GPU. If ranks share one, NCCL is readied for that, so it must not have
// started yet.
int take_gpu(const LaunchedRank& place);

}  // namespace plait
