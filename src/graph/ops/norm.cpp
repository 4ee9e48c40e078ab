// Layer and RMS normalization. Both save their statistics for the backward pass.
#include "base/error.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

// In `equation`, '*' stands for the leading dimensions of the first input, and 'e' for its last.
Signature by_rows(const Graph& graph, const Node& node, std::string_view equation) {
  const std::string rows = letters(graph.shape(node.inputs[0]).size() - 1);
  return einsum(spelled_out(equation, rows), "e");
}

Type statistic_of(Value x, Value weight) {
  if (weight.shape() != Shape{x.dim(-1)}) fail("norm: the weight must have the last dimension");
  Shape rows = x.shape();
  rows.pop_back();
  return {.dtype = DType::fp32, .shape = rows};
}

const Op layer_norm_grad_op{
    .name = "layer_norm_grad",
    .signature = [](const Graph& graph,
                    const Node& node) { return by_rows(graph, node, "*e,*e,e,*,*->*e,e,e"); },
    .first_summable = 1,
};

const Op layer_norm_op{
    .name = "layer_norm",
    .signature = [](const Graph& graph,
                    const Node& node) { return by_rows(graph, node, "*e,e,e->*e,*,*"); },
    .gradient = [](const Backward& b) -> Gradients {
      const Values all =
          b.builder().emit(layer_norm_grad_op, {},
                           {b.gradient(), b.inputs[0], b.inputs[1], b.outputs[1], b.outputs[2]},
                           {b.gradient_type(0), b.sum_type(1), b.sum_type(2)});
      return {all.begin(), all.end()};
    },
};

const Op rms_norm_grad_op{
    .name = "rms_norm_grad",
    .signature = [](const Graph& graph,
                    const Node& node) { return by_rows(graph, node, "*e,*e,e,*->*e,e"); },
    .first_summable = 1,
};

const Op rms_norm_op{
    .name = "rms_norm",
    .signature = [](const Graph& graph,
                    const Node& node) { return by_rows(graph, node, "*e,e->*e,*"); },
    .gradient = [](const Backward& b) -> Gradients {
      const Values all = b.builder().emit(rms_norm_grad_op, {},
                                          {b.gradient(), b.inputs[0], b.inputs[1], b.outputs[1]},
                                          {b.gradient_type(0), b.sum_type(1)});
      return {all.begin(), all.end()};
    },
};

}  // namespace

Value layer_norm(Value x, Value weight, Value bias, double eps) {
  const Type statistic = statistic_of(x, weight);
  return x.builder().emit(layer_norm_op, {{"eps", eps}}, {x, weight, bias},
                          {x.type(), statistic, statistic})[0];
}

Value rms_norm(Value x, Value weight, double eps) {
  return x.builder().emit(rms_norm_op, {{"eps", eps}}, {x, weight},
                          {x.type(), statistic_of(x, weight)})[0];
}

Ops norm_ops() { return {&layer_norm_op, &layer_norm_grad_op, &rms_norm_op, &rms_norm_grad_op}; }

}  // namespace plait
