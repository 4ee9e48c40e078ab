// A rank's processor: its memory, and one in-order stream of work on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "kernels/tensor.h"

namespace plait {

enum class DeviceKind : std::uint8_t { cpu, cuda };

// Device memory, aligned to 256 bytes or more.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// `rows` stretches of `width` bytes, each `pitch` bytes after the one before.
struct StridedCopy {
  std::byte* to = nullptr;
  Bytes to_pitch = 0;
  const std::byte* from = nullptr;
  Bytes from_pitch = 0;
  Bytes width = 0;
  std::int64_t rows = 1;
};

// A point in a stream. Only the kind of device that recorded it knows what it holds.
using Event = std::shared_ptr<void>;

// Work is queued, and may run after the call returns. One thread at a time uses a Device.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual DeviceKind kind() const = 0;
  [[nodiscard]] virtual int index() const = 0;

  virtual Memory allocate(Bytes bytes) = 0;

  // Page-aligned host memory that `copy` reaches without holding up the calling thread.
  virtual Memory allocate_pinned(Bytes bytes) = 0;

  // The most that this process has held on the device: resident memory, on a CPU.
  [[nodiscard]] virtual Bytes peak_bytes() const = 0;

  // Runs the kernel of the op with this name; docs/ops.md describes each.
  virtual void run(std::string_view op, const Call& call) = 0;

  virtual void fill(std::byte* to, Bytes bytes, std::byte pattern) = 0;
  virtual void copy(const StridedCopy& copy) = 0;

  // The host's memory may be reused, or read, as soon as these return.
  virtual void upload(std::byte* to, const std::byte* host, Bytes bytes) = 0;
  virtual void download(std::byte* host, const std::byte* from, Bytes bytes) = 0;

  // Another stream on the same device, for a thread that moves data beside the computation.
  [[nodiscard]] virtual std::unique_ptr<Device> side_stream() const = 0;

  // A device may hold calls of `run` back. Whoever queues work on its stream by another way than
  // this class, as NCCL does, must call this first.
  virtual void flush() {}

  virtual Event record() = 0;
  virtual void wait(const Event& event) = 0;  // holds back later work on this stream
  virtual void synchronize() = 0;             // holds back the calling thread
};

struct DeviceOptions {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  int threads = 1;

  // Use only the plain ATen kernels, against which the tuned ones are tested.
  bool reference_kernels = false;
};

// Call this on the thread that will use the device: a GPU's stream becomes that thread's current
// one in LibTorch. Refuses a kind that is absent or not built in.
std::unique_ptr<Device> open_device(const DeviceOptions& options);

int cuda_device_count();

// Lets these GPUs copy straight to one another where they can, and not through the host.
void connect_gpus(const std::set<int>& indices);

struct GpuFacts {
  std::string name;
  Bytes memory = 0;
  bool has_bf16 = false;
};

// Makes no context on the GPU. Refuses one that is absent.
GpuFacts gpu_facts(int index);

// The kernel libraries in this build, such as "LibTorch 2.14.1, oneDNN 3.13, Highway 1.4".
std::string describe_kernels();

}  // namespace plait
