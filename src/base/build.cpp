#include "base/build.h"

namespace plait {

constinit const Build this_build{
#ifndef PLAIT_WITH_TUNED_CPU
    .has_tuned_kernels = false,
#endif
#ifdef PLAIT_WITH_CUDA
    .has_cuda = true,
#endif
};

}  // namespace plait
