#include <algorithm>

#include "compile/passes.h"
#include "graph/op.h"

namespace plait {
namespace {

bool is_bias_of(const Graph& graph, const Node& add, const Node& matmul) {
  if (add.op != &op::add || matmul.op != &op::matmul || matmul.inputs.size() != 2) return false;
  const ValueInfo& bias = graph.values[add.inputs[1]];
  const std::size_t kept =
      graph.shape(matmul.inputs[1]).size() - matmul.attributes.integer("depth");
  return bias.parameter >= 0 && bias.type.shape.size() == kept;
}

bool can_add_directly(const Graph& graph, const Node& copy, const Node& writer,
                      std::size_t output) {
  return copy.op == &op::copy && graph.values[copy.outputs[0]].lifetime == Lifetime::sum &&
         writer.op->first_summable && output >= *writer.op->first_summable;
}

}  // namespace

Graph fuse(Graph graph) {
  const auto readers = readers_of(graph);
  const auto writers = writers_of(graph);

  std::vector<bool> is_folded(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    if (node.inputs.empty()) continue;
    const ValueId between = node.inputs[0];
    if (readers[between].size() != 1 || writers[between].size() != 1) continue;
    Node& writer = graph.nodes[writers[between][0]];
    if (is_folded[writers[between][0]] || writer.stages != node.stages) continue;

    const auto output = std::ranges::find(writer.outputs, between);
    if (is_bias_of(graph, node, writer)) {
      // The matmul takes the place of the add, since the bias may not exist any earlier.
      writer.inputs.push_back(node.inputs[1]);
      *output = node.outputs[0];
      node = writer;
      is_folded[writers[between][0]] = true;
    } else if (can_add_directly(graph, node, writer, output - writer.outputs.begin())) {
      *output = node.outputs[0];
      is_folded[id] = true;
    }
  }

  std::vector<Node> kept;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!is_folded[id]) kept.push_back(std::move(graph.nodes[id]));
  }
  graph.nodes = std::move(kept);
  return prune(std::move(graph));
}

}  // namespace plait
