#include "train/launch_gpus.h"

#include <cstdlib>

#include "base/error.h"
#include "base/process.h"
#include "kernels/device.h"

namespace plait {

bool may_share_gpus() { return environment_switch("PLAIT_SHARE_GPUS").value_or(false); }

void check_gpus(int ranks_on_host) {
  const int gpus = cuda_device_count();
  if (gpus == 0) refuse("CUDA finds no GPU on this host; check nvidia-smi, or use --device cpu");
  if (!may_share_gpus() && ranks_on_host > gpus) {
    refuse(
        "NCCL needs a GPU for each of this host's {} ranks, but it has {}; use --devices {}, or "
        "--transport threads to let ranks share a GPU",
        ranks_on_host, gpus, gpus);
  }
}

int take_gpu(const LaunchedRank& place) {
  // Slurm may show each task only its own GPU.
  const int gpus = cuda_device_count();
  if (place.launcher == Launcher::srun && gpus == 1 && !may_share_gpus()) return 0;
  check_gpus(place.ranks_on_host);

  // NCCL refuses two ranks of a host on one GPU, so each poses as a host, and they use sockets.
  if (place.ranks_on_host > gpus) {
    setenv("NCCL_HOSTID", text("plait-rank-{}", place.rank).c_str(), /*replace=*/1);
  }
  return place.rank_on_host % gpus;
}

}  // namespace plait
