// What starts Plait's own GPU kernels. It knows nothing of LibTorch, whose headers nvcc is slow to
// compile.
#pragma once

#include <functional>
#include <variant>

#include "kernels/cuda/element_bodies.h"
#include "kernels/cuda/row_bodies.h"

struct CUstream_st;  // what a cudaStream_t points to

namespace plait::fused {

using Body = std::variant<Gate, GateGrad, Rope, NormWeightGrad, PrepareAdamW, AdamW, Norm, NormGrad,
                          LogSumExp, CrossEntropy, DropElements>;

template <typename T>
concept ElementBody = requires(const T& body) { body.items(); };

// Runs a body over all of its items or rows, or queues that.
using Launch = std::function<void(const Body&)>;

// Queues it on the current GPU. Returns CUDA's words if that fails, and otherwise null.
const char* launch_on_gpu(const Body& body, CUstream_st* stream);

}  // namespace plait::fused
