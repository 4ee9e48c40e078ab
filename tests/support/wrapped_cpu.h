// A device that passes every call on to a CPU, for tests that watch or change a few of them.
#pragma once

#include <memory>
#include <string_view>

#include "kernels/device.h"

namespace plait {

class WrappedCpu : public Device {
 public:
  explicit WrappedCpu(const DeviceOptions& options = {}) : cpu_(open_device(options)) {}

  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cpu; }
  [[nodiscard]] int index() const override { return 0; }
  [[nodiscard]] Bytes peak_bytes() const override { return cpu_->peak_bytes(); }
  [[nodiscard]] std::unique_ptr<Device> side_stream() const override { return cpu_->side_stream(); }
  Memory allocate(Bytes bytes) override { return cpu_->allocate(bytes); }
  Memory allocate_pinned(Bytes bytes) override { return cpu_->allocate_pinned(bytes); }
  void run(std::string_view op, const Call& call) override { cpu_->run(op, call); }
  void fill(std::byte* to, Bytes bytes, std::byte with) override { cpu_->fill(to, bytes, with); }
  void copy(const StridedCopy& copy) override { cpu_->copy(copy); }
  void upload(std::byte* to, const std::byte* from, Bytes n) override { cpu_->upload(to, from, n); }
  void download(std::byte* to, const std::byte* from, Bytes n) override { upload(to, from, n); }
  Event record() override { return {}; }
  void wait(const Event& /*event*/) override {}
  void synchronize() override {}

 private:
  std::unique_ptr<Device> cpu_;
};

}  // namespace plait
