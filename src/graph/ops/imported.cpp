// What an imported model needs beyond Plait's own ops: any ATen operator, a loss of any kind, and
// random numbers in any shape. The importer, in python/plait/importing/, writes these nodes.
#include <vector>

#include "base/strings.h"
#include "graph/op.h"

namespace plait {
namespace {

// The importer gives this letter to every dimension that the operator needs whole.
constexpr const char* whole = "_";

Signature declared_signature(const Graph& /*graph*/, const Node& node) {
  return einsum(node.attributes.word("signature"), whole);
}

// It reads the inputs and the gradients that are `given`, and writes those that are `wanted`.
Gradients through_autograd(const Op& gradient_op, const Backward& b) {
  const Signature forward = einsum(b.attributes.word("signature"));
  Values inputs = b.inputs;
  std::vector<std::string> input_words = forward.inputs;
  std::vector<double> given;
  for (std::size_t i = 0; i < b.gradients.size(); ++i) {
    if (!b.gradients[i]) continue;
    inputs.push_back(b.gradients[i].value());
    input_words.push_back(forward.outputs[i]);
    given.push_back(static_cast<double>(i));
  }

  const std::vector<double>& numbers = b.attributes.numbers("wanted");
  const std::vector<std::size_t> wanted(numbers.begin(), numbers.end());
  if (wanted.empty()) return {};
  std::vector<Type> types;
  std::vector<std::string> output_words;
  for (const std::size_t i : wanted) {
    types.push_back(b.gradient_type(i));
    output_words.push_back(forward.inputs[i]);
  }

  const std::string signature = join(input_words, ",") + "->" + join(output_words, ",");
  const Values results = b.builder().emit(
      gradient_op, b.attributes.with("signature", signature).with("given", given), inputs, types);
  Gradients gradients(b.inputs.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = results[i];
  return gradients;
}

// `depth` products go into each element of the result.
double product_flops(const Graph& graph, const Node& node, ValueId result) {
  return 2 * static_cast<double>(node.attributes.integer("depth")) *
         static_cast<double>(element_count(graph.shape(result)));
}

const Op aten_grad_op{.name = "aten_grad", .signature = declared_signature};

const Op aten_op{
    .name = "aten",
    .signature = declared_signature,
    .gradient = [](const Backward& b) { return through_autograd(aten_grad_op, b); },
    .converts_gradients = true,
};

// Autograd needs the forward product again.
const Op aten_product_grad_op{
    .name = "aten_product_grad",
    .signature = declared_signature,
    .flops =
        [](const Graph& graph, const Node& node) {
          return static_cast<double>(1 + node.outputs.size()) *
                 product_flops(graph, node, node.inputs.back());
        },
};

const Op aten_product_op{
    .name = "aten_product",
    .signature = declared_signature,
    .gradient = [](const Backward& b) { return through_autograd(aten_product_grad_op, b); },
    .flops = [](const Graph& graph,
                const Node& node) { return product_flops(graph, node, node.outputs[0]); },
};

const Op uniform_op{
    .name = "uniform",
    .signature =
        [](const Graph& graph, const Node& node) {
          return einsum("A->" + letters(graph.shape(node.outputs[0]).size()));
        },
};

}  // namespace

const Op op::sum_loss{
    .name = "sum_loss",
    .signature = [](const Graph&, const Node&) { return einsum("b,->,b"); },
    .gradient = [](const Backward& b) -> Gradients { return {b.outputs[1]}; },
    .first_summable = 0,
};

Ops imported_ops() {
  return {&aten_op,    &aten_grad_op, &aten_product_op, &aten_product_grad_op,
          &uniform_op, &op::sum_loss};
}

}  // namespace plait
