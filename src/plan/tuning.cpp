#include "plan/tuning.h"

namespace plait {

// A CPU's rates are measured ones. Its cores also copy and sum what it sends, so nothing overlaps.
// The constants come from the traces of bench/forecast.py's tuning shape.
const Tuning cpu_tuning{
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

// The catalogue has each GPU's own shares of the matmul rate. No run of Plait on a GPU is behind
// the guesses, which are for the ATen kernels that it calls.
const Tuning gpu_tuning{
    .matmul_share = 0.8,
    .unaligned_share = 0.4,  // a guess
    .tile = 64,
    .idle_outputs = 2.13e6,  // fitted by bench/fit_runs.py
    .exposure = 0.433,       // fitted
    .head_rows = 512,
    .attention_share = 0.5,
    .attention_keys = 334,  // fitted
    .memory_share = 0.85,
    .passes = 3,        // a guess, between the fits of two eager PyTorch programs: 2.1 and 4.1
    .logit_bytes = 50,  // counted in kernels/aten/products.cpp
    .kernel_seconds = 4e-6,
    .launch_seconds = 30e-6,  // a guess
    .interference = 0.19,     // fitted
};

}  // namespace plait
