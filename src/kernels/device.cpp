#include "kernels/device.h"

#include <torch/version.h>

#include "base/error.h"
#include "kernels/cpu_device.h"

#ifdef PLAIT_WITH_TUNED_CPU
#include "kernels/cpu/kernels.h"
#endif

namespace plait {

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  if (options.kind == DeviceKind::cpu) return open_cpu_device(options);
  refuse("this build has no CUDA back end; use --device cpu, or build with -DPLAIT_CUDA=ON");
}

int cuda_device_count() { return 0; }

std::string describe_kernels() {
  std::string libraries = "LibTorch " TORCH_VERSION;
#ifdef PLAIT_WITH_TUNED_CPU
  libraries += ", " + TunedKernels::describe();
#endif
  return libraries;
}

}  // namespace plait
