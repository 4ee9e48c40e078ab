// How Plait was built, as far as that changes a CPU rank's time and memory.
#pragma once

namespace plait {

struct Build {
  bool has_tuned_kernels = true;  // or else those in kernels/aten do all the work
  bool has_cuda = false;          // whose libraries are then loaded whatever the device
};

extern const Build this_build;

}  // namespace plait
