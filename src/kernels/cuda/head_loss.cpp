#include "kernels/cuda/head_loss.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <limits>

#include "base/kernel_sizes.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/own_operands.h"

namespace plait::fused {
namespace {

using plain::Operands;

// cuBLAS's fast kernels need a multiple of 8 words, so any others get products of their own. Those
// come first, so that only their small part of a sum is rounded twice.
Ranges aligned_parts(std::int64_t words) {
  Ranges parts{{words / 8 * 8, words}, {0, words / 8 * 8}};
  std::erase_if(parts, [](Range part) { return part.empty(); });
  return parts;
}

at::Tensor part_of(const at::Tensor& x, std::int64_t dim, Range range) {
  return x.defined() ? x.narrow(dim, range.begin, range.size()) : x;
}

}  // namespace

void head_loss(Operands& op, bool rehearse, const std::function<void(Operands&)>& cross_entropy) {
  const at::Tensor x = plain::as_rows(op.in[0]);
  const at::Tensor& head = op.in[1];
  const at::Tensor labels = op.in[2].flatten();
  const at::Tensor loss = op.running_sum(0);
  const at::Tensor dbias = op.out.size() > 3 ? op.running_sum(3) : at::Tensor();
  const std::int64_t words = head.size(0);
  const std::int64_t pitch = round_up(words, 64);

  const auto replace_with_gradient = [&](const at::Tensor& logits, const at::Tensor& wanted,
                                         const at::Tensor& weight, const at::Tensor& sum) {
    // Rows are padded to whole cache lines, with words that have no chance.
    if (pitch > words) logits.slice(1, words).fill_(-std::numeric_limits<double>::infinity());
    const Tensor both = operand(logits);
    const Call call{
        op.attributes,
        {both, operand(weight.view({1}).narrow(0, 0, 0)), operand(wanted), operand(weight)},
        {operand(sum, /*accumulate=*/true), both}};
    Operands operands(call, x.device());
    cross_entropy(operands);
  };

  if (rehearse) {
    const at::Tensor ramp = at::arange(4 * pitch, loss.options());
    replace_with_gradient((ramp.sin() * 4).view({4, pitch}).to(x.scalar_type()),
                          at::arange(4, labels.options()) % words, loss.new_ones({}),
                          loss.new_zeros({}));
  }

  const std::int64_t tokens = x.size(0);
  const std::int64_t chunks =
      divide_up(tokens, std::max<Bytes>(most_logit_bytes / (pitch * x.element_size()) / 8 * 8, 8));
  const std::int64_t step = std::min(round_up(divide_up(tokens, chunks), 8), tokens);
  const at::Tensor room = x.new_empty({step, pitch});

  for (std::int64_t begin = 0; begin < tokens; begin += step) {
    const Range rows{begin, std::min(begin + step, tokens)};
    const at::Tensor inputs = part_of(x, 0, rows);
    const at::Tensor logits = room.narrow(0, 0, rows.size());
    for (const Range part : aligned_parts(words)) {
      plain::multiply(part_of(logits, 1, part), inputs, part_of(head, 0, part).t(),
                      part_of(op.optional(4), 0, part));
    }
    replace_with_gradient(logits, part_of(labels, 0, rows), op.in[3], loss);

    for (const Range part : aligned_parts(words)) {
      const at::Tensor dlogits = part_of(logits, 1, part);
      if (op.out.size() > 1) {
        const at::Tensor dx = part_of(plain::as_rows(op.out[1]), 0, rows);
        plain::multiply(dx, dlogits, part_of(head, 0, part), part.end < words ? dx : at::Tensor());
      }
      if (op.out.size() > 2) {
        const at::Tensor dhead = part_of(op.out[2], 0, part);
        const bool adds = begin > 0 || op.call.outputs[2].accumulate;
        plain::multiply(dhead, dlogits.t(), inputs, adds ? dhead : at::Tensor());
      }
    }
    if (dbias.defined())
      dbias.add_(logits.narrow(1, 0, words).sum(0, /*keepdim=*/false, at::kFloat));
  }
}

}  // namespace plait::fused
