// Takes the place of src/kernels where only transfers are tested, so that those need no LibTorch.
#include <cstring>
#include <memory>
#include <new>

#include "base/error.h"
#include "kernels/device.h"

namespace plait {
namespace {

class HostDevice final : public Device {
 public:
  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cpu; }
  [[nodiscard]] int index() const override { return 0; }
  [[nodiscard]] Bytes peak_bytes() const override { fail("this device does not count its memory"); }
  void run(std::string_view op, const Call& /*call*/) override { fail("no kernel for {}", op); }

  // Not rounded up, so that a sanitizer sees the first byte too many.
  Memory allocate(Bytes bytes) override {
    constexpr std::align_val_t alignment{256};
    return {static_cast<std::byte*>(operator new(bytes, alignment)),
            [](std::byte* memory) { operator delete(memory, alignment); }};
  }
  Memory allocate_pinned(Bytes bytes) override { return allocate(bytes); }

  void fill(std::byte* to, Bytes bytes, std::byte pattern) override {
    std::memset(to, static_cast<int>(pattern), bytes);
  }

  void copy(const StridedCopy& copy) override {
    for (std::int64_t row = 0; row < copy.rows; ++row) {
      upload(copy.to + (row * copy.to_pitch), copy.from + (row * copy.from_pitch), copy.width);
    }
  }

  void upload(std::byte* to, const std::byte* from, Bytes bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, Bytes n) override { upload(to, from, n); }

  [[nodiscard]] std::unique_ptr<Device> side_stream() const override { return open_device({}); }
  Event record() override { return {}; }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& /*options*/) {
  return std::make_unique<HostDevice>();
}

int cuda_device_count() { return 0; }
void connect_gpus(const std::set<int>& /*indices*/) {}

}  // namespace plait
