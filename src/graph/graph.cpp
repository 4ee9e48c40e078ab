#include "graph/graph.h"

#include <algorithm>
#include <ranges>

namespace plait {
namespace {

std::vector<std::vector<NodeId>> index_by(const Graph& graph, std::vector<ValueId> Node::* side) {
  std::vector<std::vector<NodeId>> nodes(graph.values.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId value : graph.nodes[id].*side) nodes[value].push_back(id);
  }
  return nodes;
}

// Keeps the nodes that matter, and returns which values those mention.
std::vector<bool> drop_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const auto& [name, value] : graph.results) needed[value] = true;
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    if (graph.values[value].lifetime == Lifetime::run) needed[value] = true;
  }

  std::vector<Node> kept;
  for (Node& node : graph.nodes | std::views::reverse) {
    const auto is_needed = [&](ValueId value) { return needed[value]; };
    const bool is_send = node.outputs.empty();
    if (!is_send && std::ranges::none_of(node.outputs, is_needed)) continue;

    for (const ValueId value : node.inputs) needed[value] = true;
    for (const ValueId value : node.outputs) needed[value] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  return needed;
}

}  // namespace

std::vector<std::vector<NodeId>> readers_of(const Graph& graph) {
  return index_by(graph, &Node::inputs);
}

std::vector<std::vector<NodeId>> writers_of(const Graph& graph) {
  return index_by(graph, &Node::outputs);
}

Graph prune(Graph graph) {
  const std::vector<bool> needed = drop_dead_nodes(graph);

  std::vector<ValueId> renamed(graph.values.size(), no_value);
  std::vector<ValueInfo> values;
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    if (!needed[value]) continue;
    renamed[value] = static_cast<ValueId>(values.size());
    values.push_back(std::move(graph.values[value]));
  }
  graph.values = std::move(values);

  for (ValueInfo& value : graph.values) {
    if (value.overwrites != no_value) value.overwrites = renamed[value.overwrites];
  }
  for (Node& node : graph.nodes) {
    for (ValueId& value : node.inputs) value = renamed[value];
    for (ValueId& value : node.outputs) value = renamed[value];
  }
  for (auto& [name, value] : graph.results) value = renamed[value];
  return graph;
}

}  // namespace plait
