#include "kernels/cuda/device.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/PeerToPeerAccess.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/process.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/graphs.h"
#include "kernels/cuda/runner.h"
#include "kernels/gpu_links.h"

namespace plait {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// Pinned blocks are cached for good, so a large upload goes through small ones.
constexpr Bytes staging_bytes = Bytes{16} << 20;

// These settings are the process's.
void keep_sums_in_fp32() {
  at::Context& context = at::globalContext();

  // cuDNN inherits these, and torch.export fails where they contradict the two switches below.
  for (const auto backend : {at::Float32Backend::GENERIC, at::Float32Backend::CUDA}) {
    context.setFloat32Precision(backend, at::Float32Op::ALL, at::Float32Precision::NONE);
  }
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
  context.setDeterministicCuDNN(true);  // or ranks that repeat a convolution would drift apart
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
}

void require_gpu(int index) {
  const int count = cuda_device_count();
  if (count == 0) refuse("no GPU is visible; check nvidia-smi, or use --device cpu");
  if (index < 0 || index >= count) {
    refuse(
        "there is no GPU {}, as only {} are visible; lower --devices, or check "
        "CUDA_VISIBLE_DEVICES",
        index, count);
  }
}

bool wants_graphs() { return environment_switch("PLAIT_CUDA_GRAPHS").value_or(true); }

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceOptions& options)
      : options_(options),
        graphs_(options.index),
        stream_(graphs_.stream()),
        properties_(at::cuda::getDeviceProperties(stream_.device_index())),
        runner_(stream_.device(), {.flash = is_ampere_or_newer(), .cudnn = properties_->major == 9},
                std::bind_front(&CudaDevice::launch, this),
                std::bind_front(&CudaDevice::warn, this)),
        replayer_(std::bind_front(&fused::Runner::run_stretch, &runner_),
                  wants_graphs() ? std::bind_front(&fused::Graphs::capture, &graphs_)
                                 : fused::Replayer::Capture(),
                  std::bind_front(&CudaDevice::warn, this)) {}

  void make_current() const {
    c10::cuda::set_device(stream_.device_index());
    c10::cuda::setCurrentCUDAStream(stream_);
  }

  [[nodiscard]] c10::Stream stream() const { return stream_.unwrap(); }

  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cuda; }
  [[nodiscard]] int index() const override { return options_.index; }

  Memory allocate(Bytes bytes) override {
    const Turn turn(*this);
    try {
      return {static_cast<std::byte*>(allocator::raw_alloc(std::max<Bytes>(bytes, 1))),
              allocator::raw_delete};
    } catch (const c10::OutOfMemoryError&) {
      fail("GPU {} has no room for another {} MiB; lower --micro-batch or --seq", index(),
           bytes >> 20);
    }
  }

  Memory allocate_pinned(Bytes bytes) override {
    const c10::cuda::CUDAStreamGuard guard(stream_);
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "pin host memory");
    return {static_cast<std::byte*>(data), cudaFreeHost};
  }

  [[nodiscard]] Bytes peak_bytes() const override {
    const auto all_pools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return allocator::getDeviceStats(stream_.device_index()).reserved_bytes[all_pools].peak;
  }

  void run(std::string_view op, const Call& call) override {
    if (op == "matmul" && call.inputs[0].dtype == DType::bf16 && !is_ampere_or_newer()) {
      refuse("GPU {} ({}) has no bf16 arithmetic; use --precision fp16 or fp32", index(),
             std::string_view(properties_->name));
    }
    if (options_.reference_kernels) {
      const Turn turn(*this);
      plain::run(plain::find_kernel(op), op, call, stream_.device());
    } else if (fused::Runner::can_replay(op, call)) {
      const c10::cuda::CUDAStreamGuard guard(stream_);
      replayer_.hold(op, call);
    } else {
      const Turn turn(*this);
      runner_.run(op, call);
    }
  }

  void fill(std::byte* to, Bytes bytes, std::byte pattern) override {
    const Turn turn(*this);
    check(cudaMemsetAsync(to, std::to_integer<int>(pattern), bytes, stream_), "fill memory");
  }

  void copy(const StridedCopy& copy) override {
    const Turn turn(*this);
    const auto [low, high] = std::minmax(copy.to_pitch, copy.from_pitch);
    if (copy.rows > 1 && low >= copy.width && high <= properties_->memPitch) {
      check(cudaMemcpy2DAsync(copy.to, copy.to_pitch, copy.from, copy.from_pitch, copy.width,
                              copy.rows, cudaMemcpyDefault, stream_),
            "copy memory");
      return;
    }
    for (std::int64_t row = 0; row < copy.rows; ++row) {
      check(cudaMemcpyAsync(copy.to + (row * copy.to_pitch), copy.from + (row * copy.from_pitch),
                            copy.width, cudaMemcpyDefault, stream_),
            "copy memory");
    }
  }

  void upload(std::byte* to, const std::byte* host, Bytes bytes) override {
    const Turn turn(*this);
    for (Bytes done = 0; done < bytes; done += staging_bytes) {
      const Bytes size = std::min(staging_bytes, bytes - done);

      // The allocator of pinned memory keeps the staging block until the copy has run.
      const at::Tensor staged = at::empty({size}, at::dtype(at::kByte).pinned_memory(true));
      std::copy_n(host + done, size, static_cast<std::byte*>(staged.mutable_data_ptr()));
      plain::view_memory(to + done, {size}, at::kByte, stream_.device())
          .copy_(staged, /*non_blocking=*/true);
    }
  }

  void download(std::byte* host, const std::byte* from, Bytes bytes) override {
    const Turn turn(*this);
    check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, stream_), "copy to the host");
    synchronize();
  }

  [[nodiscard]] std::unique_ptr<Device> side_stream() const override {
    return std::make_unique<CudaDevice>(options_);
  }

  void flush() override { const Turn turn(*this); }

  Event record() override {
    const Turn turn(*this);
    auto event = std::make_shared<at::cuda::CUDAEvent>();
    event->record(stream_);
    return event;
  }

  void wait(const Event& event) override {
    const Turn turn(*this);
    if (event) static_cast<at::cuda::CUDAEvent*>(event.get())->block(stream_);
  }

  void synchronize() override {
    const Turn turn(*this);
    check(cudaStreamSynchronize(stream_), "finish its work");
    replayer_.note_idle();
  }

 private:
  // Makes the stream current, with all earlier work queued on it.
  class Turn {
   public:
    explicit Turn(CudaDevice& device) : guard_(device.stream_) { device.replayer_.flush(); }

   private:
    c10::cuda::CUDAStreamGuard guard_;
  };

  void launch(const fused::Body& body, fused::Format format) const {
    if (const char* cause = fused::launch_on_gpu(body, format, stream_))
      fail("a kernel cannot start: {}", cause);
  }

  void warn(const std::string& words) const { plait::warn("on GPU {}, {}", index(), words); }

  // Both bf16 and flash attention came with compute capability 8.0.
  [[nodiscard]] bool is_ampere_or_newer() const { return properties_->major >= 8; }

  void check(cudaError_t status, std::string_view action) const {
    if (status == cudaSuccess) return;
    fail("GPU {} failed to {}: {}; run with CUDA_LAUNCH_BLOCKING=1 to find the kernel at fault",
         index(), action, cudaGetErrorString(status));
  }

  DeviceOptions options_;
  fused::Graphs graphs_;
  c10::cuda::CUDAStream stream_;
  const cudaDeviceProp* properties_;
  fused::Runner runner_;
  fused::Replayer replayer_;
};

}  // namespace

int cuda_device_count() { return c10::cuda::device_count(); }

void connect_gpus(const std::set<int>& indices) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  std::string failure;
  for (const int own : indices) {
    for (const int other : indices) {
      try {
        at::cuda::get_p2p_access(static_cast<c10::DeviceIndex>(own),
                                 static_cast<c10::DeviceIndex>(other));
      } catch (const c10::Error& error) {  // on PCIe, a GPU has at most eight peers
        failure = error.what_without_backtrace();
      }
    }
  }
  if (failure.empty()) return;
  warn("some GPUs copy to others through the host ({})", failure);
}

c10::Stream cuda_stream_of(const Device& device) {
  return dynamic_cast<const CudaDevice&>(device).stream();
}

GpuFacts gpu_facts(int index) {
  require_gpu(index);
  const cudaDeviceProp* const gpu =
      at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  return {.name = gpu->name,
          .memory = static_cast<Bytes>(gpu->totalGlobalMem),
          .has_bf16 = gpu->major >= 8};
}

GpuLinks gpu_links(int index) {
  GpuLinks links;
  for (int other = 0; other < cuda_device_count(); ++other) {
    int reaches = 0;
    if (other != index) C10_CUDA_CHECK(cudaDeviceCanAccessPeer(&reaches, index, other));
    if (reaches != 0) links.peers.push_back(other);
  }
  int has_rdma = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&has_rdma, cudaDevAttrGPUDirectRDMASupported, index));
  links.has_rdma = has_rdma != 0;
  return links;
}

std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options) {
  require_gpu(options.index);
  at::globalContext().lazyInitDevice(at::kCUDA);
  static std::once_flag configured;
  std::call_once(configured, keep_sums_in_fp32);

  auto device = std::make_unique<CudaDevice>(options);
  device->make_current();
  return device;
}

}  // namespace plait
