// How far kernels fall short of a device's rates. These are all the constants of the kernels'
// model.
#pragma once

namespace plait {

struct Tuning {
  double matmul_share = 1;      // of the matmul rate, which a very large product sustains
  double transposed_share = 1;  // of that, for a weight's gradient
  double unaligned_share = 1;   // of that, if a matrix's rows are not a multiple of 16 bytes
  double tile = 1;              // a product's result is computed in squares of this side
  double idle_outputs = 0;      // results that would keep the units busy in the last, partial wave
  double exposure = 0;          // the part of a product's memory traffic that it does not hide
  double head_rows = 1e9;       // the tokens whose logits the loss computes at once

  double attention_share = 1;  // of the matmul rate, on long rows
  double attention_keys = 0;   // with this many keys, attention runs at half of that

  double memory_share = 1;  // of the memory rate
  double passes = 1;        // how often other ops move their operands, for want of fusion
  double logit_bytes = 0;   // that the loss moves for each logit

  double kernel_seconds = 0;  // that the smallest kernel takes on the device
  double launch_seconds = 0;  // that the host needs to issue an instruction, ahead of the device
  double interference = 0;    // the part of a transfer's time that is lost to computing

  bool operator==(const Tuning&) const = default;
};

// A CPU's rates are measured ones. Its cores also copy and sum what it sends, so nothing overlaps.
constexpr Tuning cpu_tuning{
    .matmul_share = 0.9,
    .transposed_share = 0.9,
    .tile = 16,
    .exposure = 1,
    .head_rows = 320,
    .attention_share = 0.6,
    .attention_keys = 64,
    .logit_bytes = 12,
    .kernel_seconds = 5e-6,
    .interference = 1,
};

// The catalogue has each GPU's own shares of the matmul rate. No run of Plait on a GPU is behind
// the guesses, which are for the ATen kernels that it calls.
constexpr Tuning gpu_tuning{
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
