#include "kernels/cpu_device.h"

#include <ATen/Parallel.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>

#include "base/error.h"
#include "kernels/aten/kernels.h"

#ifdef PLAIT_WITH_TUNED_CPU
#include "kernels/cpu/kernels.h"
#endif

namespace plait {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options) : options_(options) {
#ifdef PLAIT_WITH_TUNED_CPU
    if (!options.reference_kernels) tuned_.emplace(options.threads);
#endif
  }

  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cpu; }
  [[nodiscard]] int index() const override { return options_.index; }

  // Pages become resident only when they are first touched.
  Memory allocate(Bytes bytes) override {
    const auto length = static_cast<std::size_t>(std::max<Bytes>(bytes, 1));
    void* data = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
      fail("cannot allocate {} MiB of host memory: {}; lower --micro-batch or --seq", bytes >> 20,
           std::strerror(errno));
    }
    madvise(data, length, MADV_HUGEPAGE);  // only advice: small pages work too
    return {static_cast<std::byte*>(data), [length](std::byte* block) { munmap(block, length); }};
  }

  Memory allocate_pinned(Bytes bytes) override { return allocate(bytes); }

  [[nodiscard]] Bytes peak_bytes() const override {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word;) {
      Bytes kibibytes = 0;
      if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
    }
    fail("/proc/self/status does not give the peak memory (VmHWM); mount /proc");
  }

  void run(std::string_view op, const Call& call) override {
    // ATen gives each thread the process's last setting on first use, which asking triggers. From
    // then on the setting is the thread's own, whatever other ranks in the process choose.
    if (at::get_num_threads() != options_.threads) at::set_num_threads(options_.threads);

#ifdef PLAIT_WITH_TUNED_CPU
    if (tuned_ && tuned_->run(op, call)) return;
#endif
    plain::run(plain::find_kernel(op), op, call, at::kCPU);
  }

  void fill(std::byte* to, Bytes bytes, std::byte pattern) override {
    std::fill_n(to, bytes, pattern);
  }

  void copy(const StridedCopy& copy) override {
    for (std::int64_t row = 0; row < copy.rows; ++row) {
      std::copy_n(copy.from + (row * copy.from_pitch), copy.width, copy.to + (row * copy.to_pitch));
    }
  }

  void upload(std::byte* to, const std::byte* host, Bytes bytes) override {
    std::copy_n(host, bytes, to);
  }

  void download(std::byte* host, const std::byte* from, Bytes bytes) override {
    std::copy_n(from, bytes, host);
  }

  [[nodiscard]] std::unique_ptr<Device> side_stream() const override {
    DeviceOptions options = options_;
    options.threads = 1;
    return std::make_unique<CpuDevice>(options);
  }

  Event record() override { return {}; }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}

 private:
  DeviceOptions options_;
#ifdef PLAIT_WITH_TUNED_CPU
  std::optional<TunedKernels> tuned_;
#endif
};

}  // namespace

std::unique_ptr<Device> open_cpu_device(const DeviceOptions& options) {
  if (options.threads < 1) refuse("--threads is {}; use 1 or more", options.threads);
  return std::make_unique<CpuDevice>(options);
}

}  // namespace plait
