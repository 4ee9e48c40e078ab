// What starts Plait's own GPU kernels. It knows nothing of LibTorch, whose headers nvcc is slow to
// compile.
#pragma once

#include <functional>
#include <variant>

#include "kernels/cuda/attention_bodies.h"
#include "kernels/cuda/element_bodies.h"
#include "kernels/cuda/optimizer_bodies.h"
#include "kernels/cuda/row_bodies.h"
#include "kernels/cuda/sum_bodies.h"

struct CUstream_st;  // what a cudaStream_t points to

namespace plait::fused {

using Body = std::variant<Activate, ActivateGrad, Gate, GateGrad, Restack, Rope, AdamW, Sgd, Norm,
                          NormGrad, LogSumExp, CrossEntropy, DropElements, SumStretches, SumColumns,
                          SumParts, SumRuns, AddRuns, Probabilities, ScoreGradients>;

template <typename T>
concept RowBody = requires(const T& body) { body.rows; };

template <typename T>
concept LineBody = requires(const T& body) { body.lines; };

// An item is what one thread does of a body that needs no crew.
template <typename At, typename T>
PLAIT_ANYWHERE std::int64_t item_count(const T& body) {
  if constexpr (LineBody<T>) {
    return body.lines * (body.width / At::size);
  } else {
    return body.count / At::size;
  }
}

template <typename At, typename T>
PLAIT_ANYWHERE void do_item(const T& body, std::int64_t item) {
  if constexpr (LineBody<T>) {
    const std::int64_t packs = body.width / At::size;
    body(item / packs, At{item % packs * At::size});
  } else {
    body(At{item * At::size});
  }
}

// Runs a body over all of its items or rows, or queues that.
using Launch = std::function<void(const Body&, Format)>;

// Queues it on the current GPU. Returns CUDA's words if that fails, and otherwise null.
const char* launch_on_gpu(const Body& body, Format format, CUstream_st* stream);

}  // namespace plait::fused
