// Cross-entropy. The loss is the root of the graph, so the forward pass can compute its gradients
// while it has the logits, and the gradient rules only hand them over.
#include <algorithm>

#include "base/error.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {

const Op op::head_loss{
    .name = "head_loss",
    .signature = [](const Graph&, const Node&) { return einsum("bse,ve,bs,,v->,bse,ve,v", "ve"); },
    .gradient = [](const Backward& b) -> Gradients {
      Gradients gradients = {b.outputs[1], b.outputs[2], std::nullopt, std::nullopt};
      if (b.outputs.size() > 3) gradients.emplace_back(b.outputs[3]);
      return gradients;
    },
    .flops =
        [](const Graph& graph, const Node& node) {
          const auto products = static_cast<double>(std::min<std::size_t>(node.outputs.size(), 3));
          return 2 * products * static_cast<double>(element_count(graph.shape(node.inputs[0]))) *
                 static_cast<double>(graph.shape(node.inputs[1])[0].size);
        },
    .first_summable = 0,
};

// The result has an index for each share of the vocabulary, and is split as the vocabulary is.
const Op op::log_sum_exp{
    .name = "log_sum_exp",
    .signature = [](const Graph&, const Node&) { return einsum("bsv->vbs"); },
};

const Op op::cross_entropy{
    .name = "cross_entropy",
    .signature = [](const Graph&, const Node&) { return einsum("bsv,pbs,bs,->,bsv", "p"); },
    .gradient = [](const Backward& b) -> Gradients { return {b.outputs[1]}; },
    .first_summable = 0,
    .in_place = InPlace{.input = 0, .output = 1},
};

const Op op::hits{
    .name = "hits",
    .signature = [](const Graph&, const Node&) { return einsum("bsc,bs->", "c"); },
};

Value head_loss(Value x, Value head, std::optional<Value> bias, Value labels) {
  if (x.dim(-1) != head.dim(1)) fail("head_loss: the head must be [classes, {}]", x.dim(-1).name);

  const Type scalar{.dtype = DType::fp32};
  const Value weight = x.builder().input("loss_weight", scalar, Lifetime::step);
  Values inputs = {x, head, labels, weight};
  std::vector<Type> outputs = {scalar, x.type(), {.dtype = DType::fp32, .shape = head.shape()}};
  if (bias) {
    inputs.push_back(*bias);
    outputs.push_back({.dtype = DType::fp32, .shape = bias->shape()});
  }
  return x.builder().emit(op::head_loss, {}, inputs, outputs)[0];
}

Ops loss_ops() { return {&op::head_loss, &op::log_sum_exp, &op::cross_entropy, &op::hits}; }

}  // namespace plait
