// Sums, scaling, and ops that only rearrange elements.
#include <algorithm>

#include "base/error.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

// `whole` has one more dimension than each of `pieces`, and is never split along it.
Signature stacking(const Graph& graph, const Node& node, ValueId whole, std::size_t pieces) {
  const std::string word = letters(graph.shape(whole).size());
  const auto dim = static_cast<std::size_t>(node.attributes.integer("dim"));
  return {.inputs = {word},
          .outputs = std::vector(pieces, std::string(word).erase(dim, 1)),
          .whole = word.substr(dim, 1)};
}

const Op sum_op{.name = "sum", .linear = true, .first_summable = 0};

const Op scale_op{
    .name = "scale",
    .gradient = [](const Backward& b) -> Gradients {
      return {b.gradient() * b.attributes.number("factor")};
    },
    .linear = true,
    .in_place = InPlace{},
};

const Op stack_op{
    .name = "stack",
    .signature =
        [](const Graph& graph, const Node& node) {
          Signature signature = stacking(graph, node, node.outputs[0], node.inputs.size());
          std::swap(signature.inputs, signature.outputs);
          return signature;
        },
};

const Op unstack_op{
    .name = "unstack",
    .signature =
        [](const Graph& graph, const Node& node) {
          return stacking(graph, node, node.inputs[0], node.outputs.size());
        },
    .gradient = [](const Backward& b) -> Gradients {
      Values pieces;
      for (const std::optional<Value>& gradient : b.gradients) {
        if (!gradient) refuse("unstack: the loss must depend on every piece");
        pieces.push_back(*gradient);
      }
      return {b.builder().emit(stack_op, b.attributes, pieces, {b.inputs[0].type()})[0]};
    },
};

}  // namespace

const Op op::copy{.name = "copy", .linear = true, .first_summable = 0};

const Op op::add{
    .name = "add",
    .gradient = [](const Backward& b) -> Gradients {
      const Value dy = b.gradient();
      if (b.inputs[1].shape() == dy.shape()) return {dy, dy};
      return {dy, b.builder().emit(sum_op, {}, {dy}, {b.gradient_type(1)})[0]};
    },
    .linear = true,
    .in_place = InPlace{},
};

Value operator+(Value a, Value b) {
  const Shape outer = a.shape();
  const Shape inner = b.shape();
  if (inner.size() > outer.size() || !std::equal(inner.rbegin(), inner.rend(), outer.rbegin())) {
    fail("add: the second operand must have the last dimensions of the first");
  }
  return a.builder().emit(op::add, {}, {a, b}, {a.type()})[0];
}

Value operator*(Value x, double factor) {
  return x.builder().emit(scale_op, {{"factor", factor}}, {x}, {x.type()})[0];
}

Values unstack(Value x, int dim) {
  const std::int64_t pieces = x.dim(dim).size;
  Type piece = x.type();
  const std::int64_t index = dim < 0 ? std::ssize(piece.shape) + dim : dim;
  piece.shape.erase(piece.shape.begin() + index);
  return x.builder().emit(unstack_op, {{"dim", index}}, {x}, std::vector(pieces, piece));
}

Ops arithmetic_ops() { return {&op::copy, &op::add, &sum_op, &scale_op, &stack_op, &unstack_op}; }

}  // namespace plait
