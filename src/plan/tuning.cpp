#include "plan/tuning.h"

#include "base/build.h"

namespace plait {

// A CPU's rates are measured ones. Its cores also copy and sum what it sends, so nothing overlaps.
// The constants come from the traces of bench/forecast.py's tuning shape.
Tuning cpu_tuning() {
  Tuning tuning{
      .matmul_share = 0.97,
      .tile = 16,
      .exposure = 1,
      .head_rows = 320,
      .attention_share = 0.6,
      .attention_keys = 128,
      .logit_bytes = 28,  // mostly the time of its exponential
      .kernel_seconds = 5e-6,
      .interference = 1,
      .hop_seconds = 100e-6,  // the transport's thread has to wake up and take over a core
  };
  if (!this_build.has_tuned_kernels) {
    // From traces of GPT-2's and SmolLM2's layers. Much of it is the first touch of temporaries.
    tuning.attention_share = 0.19;
    tuning.passes = 8;
    tuning.logit_bytes = 350;
  }
  return tuning;
}

// The catalogue has each GPU's own shares of the matmul rate. What is measured comes from
// profiles of GPT-2 124M and of Qwen2.5-1.5B's shape, in bf16 on an H200.
const Tuning gpu_tuning{
    .matmul_share = 0.8,
    .unaligned_share = 0.4,  // a guess
    .tile = 64,
    .idle_outputs = 2.13e6,  // fitted by bench/fit_runs.py
    .exposure = 0.433,       // fitted
    .head_rows = 2048,       // as for a large vocabulary
    .attention_share = 0.5,
    .attention_keys = 334,  // fitted
    .memory_share = 0.85,
    .passes = 1,       // measured
    .logit_bytes = 6,  // measured
    .kernel_seconds = 4e-6,
    .launch_seconds = 8e-6,  // measured, with CUDA graphs
    .interference = 0.19,    // fitted
};

}  // namespace plait
