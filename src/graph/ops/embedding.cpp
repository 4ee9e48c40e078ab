// Table look-ups and rotary positions.
#include "base/error.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

std::string id_letters(const Graph& graph, const Node& node) {
  return letters(graph.shape(node.inputs[0]).size());
}

const Op embedding_grad_op{
    .name = "embedding_grad",
    .signature =
        [](const Graph& graph, const Node& node) {
          const std::string ids = id_letters(graph, node);
          return einsum(ids + "," + ids + "e->ve");
        },
    .first_summable = 0,
};

// A look-up is a product with one-hot rows, so a split table gives a partial sum like any other.
const Op embedding_op{
    .name = "embedding",
    .signature =
        [](const Graph& graph, const Node& node) {
          const std::string ids = id_letters(graph, node);
          return einsum(ids + ",ve->" + ids + "e");
        },
    .gradient = [](const Backward& b) -> Gradients {
      return {std::nullopt, b.builder().emit(embedding_grad_op, b.attributes,
                                             {b.inputs[0], b.gradient()}, {b.sum_type(1)})[0]};
    },
    .takes_tiles = true,
};

const Op rope_op{
    .name = "rope",
    .signature = [](const Graph&, const Node&) { return einsum("bshd,bs->bshd", "d"); },
    .gradient = [](const Backward& b) -> Gradients {
      const Value dy = b.gradient();
      const Attributes inverse = b.attributes.with("inverse", true);
      return {b.builder().emit(rope_op, inverse, {dy, b.inputs[1]}, {dy.type()})[0]};
    },
    .in_place = InPlace{},
};

}  // namespace

Value embedding(Value ids, Value table, std::int64_t padding_row) {
  const Type type{.dtype = table.dtype(), .shape = ids.shape() + Shape{table.dim(1)}};
  return ids.builder().emit(embedding_op, {{"padding_row", padding_row}}, {ids, table}, {type})[0];
}

Value rope(Value x, Value positions, const Rotary& rotary) {
  if (2 * std::ssize(rotary.frequencies) != x.dim(-1).size) {
    fail("rope: {} frequencies do not fit heads of size {}", rotary.frequencies.size(),
         x.dim(-1).size);
  }
  const Attributes attributes{{"frequencies", rotary.frequencies}, {"scale", rotary.scale}};
  return x.builder().emit(rope_op, attributes, {x, positions}, {x.type()})[0];
}

Ops embedding_ops() { return {&embedding_op, &embedding_grad_op, &rope_op}; }

}  // namespace plait
