// at::cuda::CUDAGraph is not used, because it takes over the GPU's random generator, which ranks
// that share a card share too.
#include "kernels/cuda/graphs.h"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

#include <exception>
#include <map>
#include <memory>
#include <mutex>

#include "base/error.h"

namespace plait::fused {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the next launch would report it again
  fail("CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

// LibTorch's allocators remember a stream for good, so a spare one is kept for the next owner.
class SpareStreams {
 public:
  static SpareStreams& of_process() {
    static auto& streams = *new SpareStreams;  // a Device may outlive the other statics
    return streams;
  }

  c10::cuda::CUDAStream take(c10::DeviceIndex gpu) {
    const std::scoped_lock lock(in_use_);
    if (auto spare = spares_.extract(gpu)) return spare.mapped();

    const c10::cuda::CUDAGuard guard(gpu);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    return c10::cuda::getStreamFromExternal(stream, gpu);
  }

  void give_back(c10::cuda::CUDAStream stream) {
    const std::scoped_lock lock(in_use_);
    spares_.emplace(stream.device_index(), stream);
  }

 private:
  std::mutex in_use_;
  std::multimap<c10::DeviceIndex, c10::cuda::CUDAStream> spares_;
};

}  // namespace

Graphs::Graphs(int gpu)
    : stream_(SpareStreams::of_process().take(static_cast<c10::DeviceIndex>(gpu))),
      pool_(at::cuda::graph_pool_handle()) {}

Graphs::~Graphs() {
  for (int use = 0; use < pool_uses_; ++use) allocator::releasePool(stream_.device_index(), pool_);
  SpareStreams::of_process().give_back(stream_);
}

// In the relaxed mode, other threads may go on allocating and waiting.
Work Graphs::capture(const Work& work) {
  cudaStream_t stream = stream_;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a capture");
  allocator::beginAllocateToPool(stream_.device_index(), pool_,
                                 [stream](cudaStream_t asking) { return asking == stream; });
  ++pool_uses_;

  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }

  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &recorded);
  allocator::endAllocateToPool(stream_.device_index(), pool_);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(recorded, cudaGraphDestroy);
  check(status, "end a capture");
  if (failure) std::rethrow_exception(failure);

  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, graph.get(), 0), "prepare a graph");
  return [stream, owned = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(owned.get(), stream), "launch a graph");
  };
}

}  // namespace plait::fused
