// Matrix products, and the language-model head with its loss.
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>

#include <algorithm>

#include "base/kernel_sizes.h"
#include "kernels/aten/kernels.h"

namespace plait::plain {
namespace {

// The matrix whose rows are the first `row_dims` dimensions of an input.
at::Tensor as_matrix(const Operands& op, std::size_t input, std::size_t row_dims) {
  return op.in[input].view({op.call.inputs[input].count(0, row_dims), -1});
}

// Turns fp32 `logits` [rows, share of the vocabulary] into the gradient of `weight` times the loss,
// and returns the loss of the rows whose label is in the share.
at::Tensor replace_with_gradient(const at::Tensor& logits, const at::Tensor& lse,
                                 const at::Tensor& labels, const at::Tensor& weight,
                                 const Extent& vocabulary) {
  const Located target = locate(labels, vocabulary);
  const at::Tensor column = target.local.unsqueeze(1);
  at::Tensor loss =
      (lse - logits.gather(1, column).squeeze(1)).masked_fill_(target.outside, 0).sum();

  logits.sub_(lse.unsqueeze(1)).exp_();
  logits.scatter_add_(1, column, wide(target.outside).unsqueeze(1) - 1);
  logits.mul_(((labels >= 0) * weight).unsqueeze(1));
  return loss;
}

}  // namespace

void multiply(at::Tensor y, const at::Tensor& a, const at::Tensor& b, const at::Tensor& addend) {
  const int beta = addend.defined() ? 1 : 0;  // at 0, ATen ignores even a NaN in `start`
  const at::Tensor& start = addend.defined() ? addend : y;
  const auto product = [&](at::Tensor& result, const auto&... arguments) {
    if (a.dim() == 3) {
      at::baddbmm_out(result, arguments...);
    } else {
      at::addmm_out(result, arguments...);
    }
  };

  if (!y.is_cuda()) {
    // Few CPUs multiply 16-bit types quickly, and ATen gives no fp32 result of them there.
    at::Tensor result = wide(y);
    product(result, start.is_same(y) ? result : wide(start), wide(a), wide(b), beta);
    y.copy_(result);
  } else if (y.scalar_type() == a.scalar_type()) {
    product(y, start, a, b, beta);
  } else {
    product(y, y.copy_(start), a, b, at::kFloat, beta);
  }
}

void matmul(Operands& op) {
  const std::int64_t depth = op.attributes.integer("depth");
  const at::Tensor a = op.attributes.flag("transpose_a") ? as_matrix(op, 0, depth).t()
                                                         : as_matrix(op, 0, op.in[0].dim() - depth);
  const at::Tensor b = op.attributes.flag("transpose_b")
                           ? as_matrix(op, 1, op.in[1].dim() - depth).t()
                           : as_matrix(op, 1, depth);
  const at::Tensor y = op.out[0].view({a.size(0), b.size(1)});

  at::Tensor addend = op.in.size() > 2 ? op.in[2].flatten() : at::Tensor();
  if (op.call.outputs[0].accumulate) addend = addend.defined() ? y.add_(addend) : y;
  multiply(y, a, b, addend);
}

void head_loss(Operands& op) {
  const at::Tensor x = as_rows(op.in[0]);
  const at::Tensor head = x.is_cuda() ? op.in[1] : wide(op.in[1]);  // once, not for each chunk
  const at::Tensor labels = op.in[2].flatten();
  const at::Tensor bias = op.optional(4);

  const at::Tensor loss = op.running_sum(0);
  const at::Tensor dhead = op.out.size() > 2 ? op.running_sum(2) : at::Tensor();
  const at::Tensor dbias = op.out.size() > 3 ? op.running_sum(3) : at::Tensor();

  const at::Tensor scratch =
      x.new_empty({std::min(chunk_tokens, x.size(0)), head.size(0)}, at::kFloat);
  for (std::int64_t begin = 0; begin < x.size(0); begin += chunk_tokens) {
    const std::int64_t rows = std::min(chunk_tokens, x.size(0) - begin);
    const auto chunk = [&](const at::Tensor& all) { return all.narrow(0, begin, rows); };

    const at::Tensor logits = scratch.narrow(0, 0, rows);
    multiply(logits, chunk(x), head.t(), bias);
    loss.add_(replace_with_gradient(logits, logits.logsumexp(1), chunk(labels), op.in[3],
                                    op.call.inputs[1].dims[0]));

    const at::Tensor dlogits = logits.to(head.scalar_type());
    if (op.out.size() > 1) multiply(chunk(as_rows(op.out[1])), dlogits, head, {});
    if (dhead.defined()) multiply(dhead, dlogits.t(), chunk(x), dhead);
    if (dbias.defined()) dbias.add_(logits.sum(0));
  }
}

void hits(Operands& op) { op.store(0, wide((op.in[0].argmax(-1) == op.in[1]).sum())); }

void log_sum_exp(Operands& op) { op.store(0, wide(op.in[0]).logsumexp(-1)); }

void cross_entropy(Operands& op) {
  const at::Tensor logits = as_rows(op.in[0]).to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  const at::Tensor lse = op.in[1].logsumexp(0).flatten();
  op.store(0, replace_with_gradient(logits, lse, op.in[2].flatten(), op.in[3],
                                    op.call.inputs[0].dims.back()));
  op.store(1, logits);
}

}  // namespace plait::plain
