// What a GPU says of its ways to other devices.
#pragma once

#include <vector>

namespace plait {

struct GpuLinks {
  std::vector<int> peers;  // the GPUs whose memory it reaches directly
  bool has_rdma = false;   // GPUDirect: a network card can reach its memory
};

// For a GPU that is there.
GpuLinks gpu_links(int index);

}  // namespace plait
