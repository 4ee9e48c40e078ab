#include "kernels/device.h"

#include <torch/version.h>

#include "base/error.h"
#include "kernels/cpu_device.h"
#include "kernels/gpu_links.h"

#ifdef PLAIT_WITH_TUNED_CPU
#include "kernels/cpu/kernels.h"
#endif

#ifdef PLAIT_WITH_CUDA
#include "kernels/cuda/device.h"
#endif

namespace plait {

#ifndef PLAIT_WITH_CUDA
namespace {

[[noreturn]] void refuse_cuda() {
  refuse("this build has no CUDA back end; use --device cpu, or build with -DPLAIT_CUDA=ON");
}

}  // namespace
#endif

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  if (options.kind == DeviceKind::cpu) return open_cpu_device(options);
#ifdef PLAIT_WITH_CUDA
  return open_cuda_device(options);
#else
  refuse_cuda();
#endif
}

#ifndef PLAIT_WITH_CUDA
int cuda_device_count() { return 0; }
void connect_gpus(const std::set<int>& /*indices*/) { refuse_cuda(); }
GpuFacts gpu_facts(int /*index*/) { refuse_cuda(); }
GpuLinks gpu_links(int /*index*/) { refuse_cuda(); }
#endif

std::string describe_kernels() {
  std::string libraries = "LibTorch " TORCH_VERSION;
#ifdef PLAIT_WITH_TUNED_CPU
  libraries += ", " + TunedKernels::describe();
#endif
  return libraries;
}

}  // namespace plait
