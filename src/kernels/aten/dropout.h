// kernels/dropout.h on tensors. ATen's integers are signed, but wrap to the same bits.
#pragma once

#include "kernels/aten/operands.h"

namespace plait::plain {

// `random_word` of each pair. Both are int64, and they broadcast.
at::Tensor random_words(const at::Tensor& keys, const at::Tensor& counters);

// `row_key` of each row.
at::Tensor row_keys(const at::Tensor& noise, std::int64_t salt);

// `dropout_draw` of each pair, in int32. They broadcast.
at::Tensor dropout_draws(const at::Tensor& keys, const at::Tensor& indices);

// `Dropout::factor` of each pair, in fp32. Both are int64, and they broadcast.
at::Tensor dropout_factors(const at::Tensor& keys, const at::Tensor& indices, double rate);

}  // namespace plait::plain
