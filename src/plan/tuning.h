// How far kernels fall short of a device's rates.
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
  double hop_seconds = 0;     // beyond a link's latency, when a transfer comes between kernels

  bool operator==(const Tuning&) const = default;
};

Tuning cpu_tuning();  // of this build's kernels
extern const Tuning gpu_tuning;

}  // namespace plait
