// The matrix product, over any number of dimensions on each side.
#include "base/error.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

// An operand's dimensions: those that the result keeps, and those summed over.
struct Sides {
  Shape kept;
  Shape summed;
};

Sides sides_of(const Shape& shape, std::int64_t depth, bool summed_first) {
  if (depth > std::ssize(shape)) fail("matmul: an operand has fewer than {} dimensions", depth);
  const auto cut = summed_first ? shape.begin() + depth : shape.end() - depth;
  const Shape front(shape.begin(), cut);
  const Shape back(cut, shape.end());
  return summed_first ? Sides{.kept = back, .summed = front} : Sides{.kept = front, .summed = back};
}

MatmulOptions options_of(const Attributes& attributes) {
  return {.depth = static_cast<int>(attributes.integer("depth")),
          .transpose_a = attributes.flag("transpose_a"),
          .transpose_b = attributes.flag("transpose_b")};
}

Value product(Value a, Value b, MatmulOptions options, DType dtype) {
  const Sides left = sides_of(a.shape(), options.depth, options.transpose_a);
  const Sides right = sides_of(b.shape(), options.depth, !options.transpose_b);
  if (left.summed != right.summed) fail("matmul: the operands' summed dimensions differ");

  Attributes attributes{{"depth", std::int64_t{options.depth}}};
  if (options.transpose_a) attributes = attributes.with("transpose_a", true);
  if (options.transpose_b) attributes = attributes.with("transpose_b", true);
  const Type type{.dtype = dtype, .shape = left.kept + right.kept};
  return a.builder().emit(op::matmul, attributes, {a, b}, {type})[0];
}

Signature signature(const Graph& graph, const Node& node) {
  const auto [depth, transpose_a, transpose_b] = options_of(node.attributes);
  const std::string m = letters(graph.shape(node.inputs[0]).size() - depth, 'a');
  const std::string n = letters(graph.shape(node.inputs[1]).size() - depth, 'n');
  const std::string k = letters(depth, 'A');
  return {.inputs = {transpose_a ? k + m : m + k, transpose_b ? n + k : k + n, n},
          .outputs = {m + n}};
}

// With y [m, n] = a [m, k] * b [k, n]: da = dy * b', and db = a' * dy, each in its operand's order.
Gradients gradient(const Backward& backward) {
  const auto [depth, transpose_a, transpose_b] = options_of(backward.attributes);
  const Value a = backward.inputs[0];
  const Value b = backward.inputs[1];
  const Value dy = backward.gradient();
  const int m = static_cast<int>(a.shape().size()) - depth;
  const int n = static_cast<int>(b.shape().size()) - depth;
  const DType da = backward.gradient_type(0).dtype;
  const DType db = backward.gradient_type(1).dtype;

  return {transpose_a
              ? product(b, dy, {.depth = n, .transpose_a = transpose_b, .transpose_b = true}, da)
              : product(dy, b, {.depth = n, .transpose_b = !transpose_b}, da),
          transpose_b
              ? product(dy, a, {.depth = m, .transpose_a = true, .transpose_b = transpose_a}, db)
              : product(a, dy, {.depth = m, .transpose_a = !transpose_a}, db)};
}

double flops(const Graph& graph, const Node& node) {
  const MatmulOptions options = options_of(node.attributes);
  const Sides a = sides_of(graph.shape(node.inputs[0]), options.depth, options.transpose_a);
  return 2.0 * static_cast<double>(element_count(a.summed)) *
         static_cast<double>(element_count(graph.shape(node.outputs[0])));
}

}  // namespace

const Op op::matmul{
    .name = "matmul",
    .signature = signature,
    .gradient = gradient,
    .flops = flops,
    .takes_tiles = true,
    .first_summable = 0,
};

Value matmul(Value a, Value b, MatmulOptions options) { return product(a, b, options, a.dtype()); }

Ops matmul_ops() { return {&op::matmul}; }

}  // namespace plait
