// The operations on images, which are [batch, height, width, channels]. docs/ops.md gives the exact
// meaning of each.
#pragma once

#include <cstdint>
#include <optional>

#include "base/window.h"
#include "graph/op.h"

namespace plait {

// `weight` is [out, in, size, size], as PyTorch stores it.
Value convolution(Value x, Value weight, std::int64_t stride, std::int64_t padding);

Value max_pool(Value x, const Window& window);

// The mean of each channel, as [batch, 1, embed].
Value mean_pool(Value x);

constexpr double usual_momentum = 0.1;  // of batch norm's running statistics, as in PyTorch

// Each holds a number for every channel. The last two are fp32, and `statistic` parameters.
struct BatchNorm {
  Value weight, bias, running_mean, running_variance;
};

// With the running statistics. For training, compile/images.h puts the batch's in their place:
// those of all replicas if it is `synchronized`, and otherwise each replica's own.
Value batch_norm(Value x, const BatchNorm& norm, double eps, bool synchronized);

// The pixels of x in one row, after `first` [channels] if there is one: [batch, source, channels].
Value as_tokens(Value x, std::optional<Value> first);

// From x [batch, source, embed], the vectors at `places` [batch, any], and zeros for a place of -1.
Value take(Value x, Value places);

// What the rank before this one on the context ring holds of x, or with `back` the one after it.
Value shifted(Value x, bool back);

namespace op {
extern const Op convolution, max_pool, edges;
extern const Op batch_norm, moments, normalize, statistics_step;
}  // namespace op

}  // namespace plait
