#include <algorithm>
#include <utility>

#include "compile/passes.h"
#include "graph/op.h"

namespace plait {
namespace {

// Whether every other node that reads `value` is done with it, under any schedule, before `id`
// runs.
bool is_last_use(const Graph& graph, const std::vector<NodeId>& readers, NodeId id, ValueId value) {
  const Node& node = graph.nodes[id];
  if (graph.values[value].lifetime == Lifetime::run || graph.values[value].is_input()) return false;
  if (graph.values[value].lifetime != Lifetime::micro_batch && !is_per_step(node.phase))
    return false;
  if (std::ranges::count(readers, id) != 1) return false;

  return std::ranges::all_of(readers, [&](NodeId other_id) {
    const Node& other = graph.nodes[other_id];
    const bool is_before = other.phase <= node.phase && other_id < id;
    return other_id == id || (is_before && !other.op->transfer && other.stages == node.stages);
  });
}

}  // namespace

Graph reuse_buffers(Graph graph) {
  const auto readers = readers_of(graph);
  std::vector<Node> nodes;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node node = graph.nodes[id];
    const auto is_free = [&](ValueId value) {
      return is_last_use(graph, readers[value], id, value);
    };

    if (const auto in_place = node.op->in_place;
        in_place && is_free(node.inputs[in_place->input])) {
      graph.values[node.outputs[in_place->output]].overwrites = node.inputs[in_place->input];
    }

    // An all-reduce only works in place, so it gets a copy of what is still needed.
    for (std::size_t i = 0; node.op == &op::all_reduce && i < node.inputs.size(); ++i) {
      if (!is_free(node.inputs[i])) {
        ValueInfo spare = graph.values[node.outputs[i]];
        spare.layout = graph.values[node.inputs[i]].layout;
        nodes.push_back({.op = &op::copy,
                         .inputs = {node.inputs[i]},
                         .outputs = {graph.add(spare)},
                         .phase = node.phase,
                         .block = node.block,
                         .stages = node.stages});
        node.inputs[i] = nodes.back().outputs[0];
      }
      graph.values[node.outputs[i]].overwrites = node.inputs[i];
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace plait
