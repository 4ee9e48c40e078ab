// Elementwise non-linearities, and dropout.
#include <string>

#include "base/error.h"
#include "base/random.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

Attributes attributes_for(Activation kind) { return {{"kind", std::string(name_of(kind))}}; }

const Op activate_grad_op{.name = "activate_grad", .in_place = InPlace{}};

const Op activate_op{
    .name = "activate",
    .gradient = [](const Backward& b) -> Gradients {
      const Value x = b.inputs[0];
      return {b.builder().emit(activate_grad_op, b.attributes, {b.gradient(), x}, {x.type()})[0]};
    },
};

const Op gate_grad_op{.name = "gate_grad", .in_place = InPlace{}};

const Op gate_op{
    .name = "gate",
    .gradient = [](const Backward& b) -> Gradients {
      const Value dy = b.gradient();
      const Values both = b.builder().emit(gate_grad_op, b.attributes,
                                           {dy, b.inputs[0], b.inputs[1]}, {dy.type(), dy.type()});
      return {both[0], both[1]};
    },
};

Signature dropout_signature(const Graph& graph, const Node& node) {
  const std::string x = letters(graph.shape(node.inputs[0]).size());
  return einsum(x + ",A->" + x);
}

// The mask is a function of the noise, so the backward pass makes it again and nothing is saved.
Gradients drop_again(const Op& op, const Backward& b) {
  const Value dy = b.gradient();
  return {b.builder().emit(op, b.attributes, {dy, b.inputs[1]}, {dy.type()})[0]};
}

const Op dropout_op{
    .name = "dropout",
    .signature = dropout_signature,
    .gradient = [](const Backward& b) { return drop_again(dropout_op, b); },
    .in_place = InPlace{},
};

// For imported values with a length beyond their second dimension, such as attention's scores.
const Op nested_dropout_op{
    .name = "nested_dropout",
    .signature = dropout_signature,
    .gradient = [](const Backward& b) { return drop_again(nested_dropout_op, b); },
    .in_place = InPlace{},
};

}  // namespace

Value activate(Value x, Activation kind) {
  return x.builder().emit(activate_op, attributes_for(kind), {x}, {x.type()})[0];
}

Value gate(Value gate, Value x, Activation kind) {
  if (gate.type() != x.type()) fail("gate: both operands must have the same type");
  return x.builder().emit(gate_op, attributes_for(kind), {gate, x}, {x.type()})[0];
}

void require_dropout_rate(double rate, std::string_view name) {
  if (rate >= 0 && rate < 1) return;
  fail("the dropout of '{}' is {}, and must be from 0 to below 1", name, rate);
}

Value dropout(Value x, Value noise, double rate, std::string_view name) {
  require_dropout_rate(rate, name);
  if (rate == 0) return x;
  const Attributes attributes{{"rate", rate}, {"salt", salt_for(name)}};
  return x.builder().emit(dropout_op, attributes, {x, noise}, {x.type()})[0];
}

Ops activation_ops() {
  return {&activate_op,  &activate_grad_op, &gate_op,
          &gate_grad_op, &dropout_op,       &nested_dropout_op};
}

}  // namespace plait
