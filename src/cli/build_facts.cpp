#include "cli/build_facts.h"

#include <dlfcn.h>

#include <cstdint>

#include "base/error.h"
#include "kernels/device.h"

namespace plait {

std::string describe_build() {
  std::string devices = "cpu";
  std::string transports = "threads";
  std::string disk = "plain reads and writes";
#ifdef PLAIT_WITH_MPI
  transports += ", mpi";
#endif
#ifdef PLAIT_WITH_CUDA
  devices += ", cuda";
  transports += ", nccl";
#endif
#ifdef PLAIT_WITH_URING
  disk = "io_uring";
#endif
  return text("plait {} ({})\ndevices: {}\ntransports: {}\ndisk offload: {}\n", PLAIT_VERSION,
              describe_kernels(), devices, transports, disk);
}

void require_same_libtorch() {
  // Its top three bytes are the version. Very old versions lack it.
  void* const function = dlsym(RTLD_DEFAULT, "aoti_torch_abi_version");
  const std::uint64_t word =
      function == nullptr ? 0 : reinterpret_cast<std::uint64_t (*)()>(function)();
  const auto byte = [&](unsigned place) { return (word >> (8 * place)) & 0xFFU; };
  const std::string loaded = text("{}.{}.{}", byte(7), byte(6), byte(5));
  if (loaded == PLAIT_TORCH_VERSION) return;

  refuse(
      "this Plait was built for PyTorch {0}, and has loaded {1}; install PyTorch {0} again, or "
      "build Plait again",
      PLAIT_TORCH_VERSION, word == 0 ? "an older one" : loaded);
}

}  // namespace plait
