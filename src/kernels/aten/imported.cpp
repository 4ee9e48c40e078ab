// The kernels of imported models: any ATen operator with LibTorch's own gradient, and their loss.
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cmath>

#include "kernels/aten/kernels.h"
#include "kernels/aten/operator_call.h"

namespace plait::plain {
namespace {

// How the operator sees an operand: each of its axes is a product of the buffer's dimensions.
class OperandView {
 public:
  // Reads a word such as "float32:a;cb;", and then "b= SIZE" for each dimension that is not full.
  OperandView(Words& words, const Call& call) {
    const std::string_view word = words.next();
    const std::size_t colon = word.find(':');
    if (colon > 0) type_ = type_named(word.substr(0, colon));
    for (const char c : word.substr(colon + 1)) {
      if (c == ';') {
        axis_ends_.push_back(std::ssize(order_));
      } else {
        order_.push_back(c - 'a');
      }
    }
    while (words.peek().ends_with('=')) {
      const std::int64_t dim = words.next()[0] - 'a';
      used_.emplace_back(dim, std::llround(read_size(words, call)));
    }
  }

  [[nodiscard]] at::DimVector shape(const at::Tensor& buffer) const {
    const at::Tensor part = arranged(buffer);
    at::DimVector sizes;
    std::int64_t dim = 0;
    for (const std::int64_t end : axis_ends_) {
      sizes.push_back(1);
      for (; dim < end; ++dim) sizes.back() *= part.size(dim);
    }
    return sizes;
  }

  [[nodiscard]] at::Tensor load(const at::Tensor& buffer) const {
    at::DimVector sizes = shape(buffer);
    const at::ScalarType type = type_.value_or(buffer.scalar_type());
    if (!at::isComplexType(type)) return arranged(buffer).reshape(sizes).to(type);

    sizes.push_back(2);
    return at::view_as_complex(wide(arranged(buffer).reshape(sizes)).contiguous()).to(type);
  }

  void store(const at::Tensor& buffer, const at::Tensor& value) const {
    if (!used_.empty()) buffer.zero_();
    const at::Tensor part = arranged(buffer);
    const at::Tensor real = value.is_complex() ? at::view_as_real(value.resolve_conj()) : value;
    part.copy_(real.reshape(part.sizes()));
  }

 private:
  // Dimensions that no axis has come last: one of size 1, or a complex number's two parts.
  [[nodiscard]] at::Tensor arranged(at::Tensor buffer) const {
    for (const auto& [dim, size] : used_) buffer = buffer.narrow(dim, 0, size);
    at::DimVector order = order_;
    for (std::int64_t dim = 0; dim < buffer.dim(); ++dim) {
      if (std::ranges::count(order_, dim) == 0) order.push_back(dim);
    }
    return buffer.permute(order);
  }

  std::optional<at::ScalarType> type_;  // the buffer's own if there is none
  at::DimVector order_;
  at::DimVector axis_ends_;
  std::vector<std::pair<std::int64_t, std::int64_t>> used_;
};

std::vector<std::size_t> indices(const Operands& op, std::string_view attribute) {
  const std::vector<double>& numbers = op.attributes.numbers(attribute);
  return {numbers.begin(), numbers.end()};
}

// The forward call, of which `op` may be the gradient.
struct Forward {
  explicit Forward(const Operands& op) : taken(indices(op, "taken")) {
    for (Words words(op.attributes.word("views")); !words.done();) {
      views.emplace_back(words, op.call);
    }
    for (std::size_t i = 0; i + taken.size() < views.size(); ++i) {
      inputs.push_back(views[i].load(op.in[i]));
    }
  }

  [[nodiscard]] const OperandView& output_view(std::size_t output) const {
    return views[inputs.size() + output];
  }

  [[nodiscard]] std::vector<at::Tensor> run(const Operands& op, at::IntArrayRef shape) const {
    const std::vector<at::Tensor> all =
        call_operator(op.attributes.word("call"), {op.call, inputs, shape, op.in[0].device()});
    std::vector<at::Tensor> outputs;
    outputs.reserve(taken.size());
    for (const std::size_t i : taken) outputs.push_back(all.at(i));
    return outputs;
  }

  std::vector<std::size_t> taken;
  std::vector<OperandView> views;
  std::vector<at::Tensor> inputs;
};

}  // namespace

void aten(Operands& op) {
  if (op.out[0].numel() == 0) return;
  const Forward forward(op);
  const std::vector<at::Tensor> outputs = forward.run(op, forward.output_view(0).shape(op.out[0]));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    forward.output_view(i).store(op.out[i], outputs[i]);
  }
}

void aten_grad(Operands& op) {
  // Autograd refuses tensors that were made in inference mode.
  const c10::InferenceMode with_autograd(false);
  const Operands tracked(op.call, op.in[0].device());
  Forward forward(tracked);

  const std::vector<std::size_t> wanted = indices(tracked, "wanted");
  std::vector<at::Tensor> leaves;
  for (const std::size_t i : wanted) {
    forward.inputs[i] = forward.inputs[i].detach().requires_grad_();
    leaves.push_back(forward.inputs[i]);
  }

  const std::vector<std::size_t> given = indices(tracked, "given");
  std::vector<at::Tensor> seeds;
  seeds.reserve(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    seeds.push_back(forward.output_view(given[i]).load(tracked.in[forward.inputs.size() + i]));
  }

  const std::vector<at::Tensor> outputs = forward.run(tracked, seeds[0].sizes());
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> root_seeds;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!outputs[given[i]].requires_grad()) continue;
    roots.push_back(outputs[given[i]]);
    // A traced shape may have more dimensions of size 1 than the real one.
    root_seeds.push_back(seeds[i].reshape_as(roots.back()).to(roots.back().scalar_type()));
  }

  const std::vector<at::Tensor> gradients =
      roots.empty() ? std::vector<at::Tensor>(leaves.size())
                    : torch::autograd::grad(roots, leaves, root_seeds, /*retain_graph=*/false,
                                            /*create_graph=*/false, /*allow_unused=*/true);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (gradients[i].defined()) {
      forward.views[wanted[i]].store(tracked.out[i], gradients[i]);
    } else {
      tracked.out[i].zero_();
    }
  }
}

void sum_loss(Operands& op) {
  op.store(0, op.in[0].sum(at::kFloat));
  op.out[1].copy_(op.in[1]);
}

}  // namespace plait::plain
