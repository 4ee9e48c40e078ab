// A stream whose work can be captured as CUDA graphs.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/cuda/replayer.h"

namespace plait::fused {

class Graphs {
 public:
  explicit Graphs(int gpu);
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs();

  // No other owner has it. LibTorch hands each of its own to several, and a capture would take in
  // their work too.
  [[nodiscard]] c10::cuda::CUDAStream stream() const { return stream_; }

  // Fails if the work does what no graph can, such as waiting for the GPU.
  Work capture(const Work& work);

 private:
  c10::cuda::CUDAStream stream_;

  // For the graphs' temporaries. One graph runs at a time and leaves none behind, so all share it.
  c10::MempoolId_t pool_;
  int pool_uses_ = 0;
};

}  // namespace plait::fused
