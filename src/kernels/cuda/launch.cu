// The only code that runs on nothing but a GPU: it spreads a body over threads.
#include <cuda_runtime.h>

#include <algorithm>

#include "base/range.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {
namespace {

constexpr int warp_threads = 32;
constexpr int item_threads = 256;
constexpr int most_crew_threads = 512;

// Beyond this, each block takes several turns.
constexpr std::int64_t most_blocks = 1 << 20;

// A block of whole warps. Its numbers are combined in a fixed order.
struct BlockCrew {
  __device__ int member() const { return threadIdx.x; }
  __device__ int size() const { return blockDim.x; }

  __device__ float sum(float own) const {
    return combine(own, [](float a, float b) { return a + b; });
  }
  __device__ float max(float own) const {
    return combine(own, [](float a, float b) { return fmaxf(a, b); });
  }

  template <typename Join>
  __device__ float combine(float result, Join join) const {
    for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
      result = join(result, __shfl_xor_sync(0xFFFFFFFFU, result, distance));
    }

    __shared__ float of_warps[most_crew_threads / warp_threads];
    __syncthreads();  // all have read the last call's
    if (member() % warp_threads == 0) of_warps[member() / warp_threads] = result;
    __syncthreads();

    result = of_warps[0];
    for (int warp = 1; warp < size() / warp_threads; ++warp) result = join(result, of_warps[warp]);
    return result;
  }
};

template <typename T>
__global__ void __launch_bounds__(item_threads) for_items(const T body, std::int64_t items) {
  const std::int64_t stride = std::int64_t{gridDim.x} * blockDim.x;
  const std::int64_t first = (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  for (std::int64_t item = first; item < items; item += stride) body(item);
}

template <typename T>
__global__ void __launch_bounds__(most_crew_threads) for_rows(const T body) {
  for (std::int64_t row = blockIdx.x; row < body.rows; row += gridDim.x) body(row, BlockCrew{});
}

template <typename T>
void launch(const T& body, cudaStream_t stream) {
  if constexpr (ElementBody<T>) {
    const unsigned blocks = std::min(divide_up(body.items(), item_threads), most_blocks);
    for_items<<<blocks, item_threads, 0, stream>>>(body, body.items());
  } else {
    const unsigned blocks = std::min(body.rows, most_blocks);
    const unsigned threads = std::min<std::int64_t>(
        round_up(divide_up(pack_count(body.width), 2), warp_threads), most_crew_threads);
    for_rows<<<blocks, threads, 0, stream>>>(body);
  }
}

}  // namespace

const char* launch_on_gpu(const Body& body, cudaStream_t stream) {
  std::visit([stream](const auto& chosen) { launch(chosen, stream); }, body);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace plait::fused
