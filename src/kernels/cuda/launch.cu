// Spreads a body over a GPU's threads.
#include <cuda_runtime.h>

#include <algorithm>

#include "base/range.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {
namespace {

constexpr int warp_threads = 32;
constexpr int item_threads = 256;
constexpr int most_crew_threads = 1024;

// A block of whole warps. Its numbers are combined in a fixed order.
template <typename Spot>
struct BlockCrew {
  using At = Spot;

  __device__ int member() const { return threadIdx.x; }
  __device__ int size() const { return blockDim.x; }

  __device__ float sum(float own) const {
    return combine(own, 0, [](float a, float b) { return a + b; });
  }
  __device__ float max(float own) const {
    return combine(own, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  template <typename Join>
  __device__ float combine(float own, float nothing, Join join) const {
    const auto over_warp = [&](float result) {
      for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
        result = join(result, __shfl_xor_sync(0xFFFFFFFFU, result, distance));
      }
      return result;
    };
    own = over_warp(own);
    if (size() == warp_threads) return own;

    __shared__ float of_warps[most_crew_threads / warp_threads];
    const int lane = member() % warp_threads;
    __syncthreads();  // all have read the last call's
    if (lane == 0) of_warps[member() / warp_threads] = own;
    __syncthreads();
    return over_warp(lane < size() / warp_threads ? of_warps[lane] : nothing);
  }
};

// `__grid_constant__` spares each thread a copy of a body that indexes an array of its own.
template <typename At, typename T>
__global__ void __launch_bounds__(item_threads) for_items(const __grid_constant__ T body) {
  const std::int64_t item = (std::int64_t{blockIdx.x} * item_threads) + threadIdx.x;
  if (item < item_count<At>(body)) do_item<At>(body, item);
}

template <typename At, typename T>
__global__ void __launch_bounds__(most_crew_threads) for_rows(const __grid_constant__ T body) {
  body(blockIdx.x, BlockCrew<At>{});
}

// A grid may have 2³¹ - 1 blocks, which is more than any tensor needs.
template <typename At, typename T>
void launch(const T& body, cudaStream_t stream) {
  if constexpr (RowBody<T>) {
    // Small blocks keep memory busy while others of them are adding up.
    const int most = std::is_same_v<T, SumStretches> ? item_threads : most_crew_threads;
    const unsigned threads =
        std::min<std::int64_t>(round_up(divide_up(body.width, At::size), warp_threads), most);
    for_rows<At><<<static_cast<unsigned>(body.rows), threads, 0, stream>>>(body);
  } else {
    const unsigned blocks = divide_up(item_count<At>(body), item_threads);
    for_items<At><<<blocks, item_threads, 0, stream>>>(body);
  }
}

}  // namespace

const char* launch_on_gpu(const Body& body, Format format, cudaStream_t stream) {
  with_spot(format, [&]<typename At>(At /*first*/) {
    std::visit([&](const auto& chosen) { launch<At>(chosen, stream); }, body);
  });
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace plait::fused
