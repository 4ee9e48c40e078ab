// Batch normalization, with an image seen as [pixels, channels].
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "kernels/aten/images.h"

namespace plait::plain {
namespace {

// Each has a number for every channel.
struct Statistics {
  at::Tensor mean;
  at::Tensor variance;
  at::Tensor count;  // of a batch's pixels
};

// Combining variances about their own means avoids the cancellation in a sum of squares.
Statistics combined(const at::Tensor& moments) {
  const std::vector<at::Tensor> parts = moments.flatten(0, 1).unbind(1);  // [parts, channels]
  const auto& [counts, means, variances] = std::tie(parts[0], parts[1], parts[2]);
  if (counts.size(0) == 1) return {.mean = means[0], .variance = variances[0], .count = counts[0]};

  const at::Tensor count = counts.sum(0);
  const at::Tensor shares = counts / count;
  const at::Tensor mean = (shares * means).sum(0);
  return {.mean = mean,
          .variance = (shares * (variances + (means - mean).square())).sum(0),
          .count = count};
}

double eps_of(const Operands& op) { return op.attributes.number("eps"); }

at::Tensor inverse_deviation(const Operands& op, const Statistics& statistics) {
  return (statistics.variance + eps_of(op)).rsqrt();
}

// x normalized, times `weight`, plus `bias`. ATen takes 16-bit pixels beside fp32 statistics.
at::Tensor normalized(const Operands& op, const at::Tensor& x, const Statistics& statistics,
                      const at::Tensor& weight, const at::Tensor& bias) {
  return std::get<0>(at::native_batch_norm(as_rows(x), wide(weight), wide(bias), statistics.mean,
                                           statistics.variance, /*training=*/false, /*momentum=*/0,
                                           eps_of(op)));
}

// Stores and returns the gradients of the weight and the bias, from dy and x in the first inputs.
std::pair<at::Tensor, at::Tensor> write_affine_gradients(Operands& op,
                                                         const Statistics& statistics) {
  const auto [unused, dw, db] = at::native_batch_norm_backward(
      as_rows(op.in[0]), as_rows(op.in[1]), at::ones_like(statistics.mean), std::nullopt,
      std::nullopt, statistics.mean, inverse_deviation(op, statistics), /*train=*/true, eps_of(op),
      {false, true, true});
  op.store(1, dw);
  op.store(2, db);
  return {dw, db};
}

}  // namespace

void batch_norm(Operands& op) {
  const Statistics running{.mean = op.in[3], .variance = op.in[4]};
  op.store(0, normalized(op, op.in[0], running, op.in[1], op.in[2]));
}

void batch_norm_grad(Operands& op) {
  const Statistics running{.mean = op.in[3], .variance = op.in[4]};
  write_affine_gradients(op, running);
  op.store(0, op.in[0] * (op.in[2] * inverse_deviation(op, running)));
}

void moments(Operands& op) {
  const at::Tensor x = as_rows(op.in[0]);
  const auto [mean, variance] =
      at::batch_norm_update_stats(wide(x), std::nullopt, std::nullopt, /*momentum=*/0);
  op.store(0, at::stack({mean.new_full(mean.sizes(), x.size(0)), mean, variance}));
}

void normalize(Operands& op) {
  op.store(0, normalized(op, op.in[0], combined(op.in[5]), op.in[1], op.in[2]));
}

void normalize_sums(Operands& op) {
  const Statistics batch = combined(op.in[2]);
  const auto [dw, db] = write_affine_gradients(op, batch);
  op.store(0, at::stack({dw, db}));

  // Over all ranks and micro-batches these weights add up to the loss scale.
  const Tensor& x = op.call.inputs[1];
  const double rows = static_cast<double>(x.count(0, 2)) / static_cast<double>(x.dims[1].whole);
  const at::Tensor weight = op.in[5] * rows;
  const at::Tensor unbiased = batch.variance * (batch.count / (batch.count - 1).clamp_min(1));
  op.store(3, (op.in[3] - batch.mean) * weight);
  op.store(4, (op.in[4] - unbiased) * weight * (batch.count > 1));  // a lone value has none
}

// dx = weight / deviation * (dy - mean(dy) - normalized * mean(dy * normalized))
void normalize_grad(Operands& op) {
  const Statistics batch = combined(op.in[3]);
  const at::Tensor scale = op.in[2] * inverse_deviation(op, batch);
  const at::Tensor terms = op.in[4].flatten(0, 1).sum(0) * (-scale / batch.count);
  const at::Tensor rest = normalized(op, wide(op.in[1]), batch, terms[0], terms[1]);
  op.store(0, rest.addcmul_(as_rows(op.in[0]), scale));
}

void statistics_step(Operands& op) {
  const auto& [factor, loss_scale] = std::tie(op.in[0], op.in[1]);
  op.store(0, at::where(factor.isnan(), factor, loss_scale.reciprocal()));
  op.out[1].fill_(op.attributes.number("momentum"));
}

}  // namespace plait::plain
