// This runs before layouts, so a repeated node gets its own gathers like any other. Dropout repeats
// exactly, because its mask is a function of its inputs.
#include <algorithm>
#include <map>
#include <utility>

#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

std::vector<bool> values_kept_for_backward(const Graph& graph) {
  std::vector<bool> is_kept(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.phase == Phase::forward) continue;
    for (const ValueId input : node.inputs) is_kept[input] = true;
  }
  return is_kept;
}

// For each value, the forward node that may be repeated to make it again, or null.
std::vector<const Node*> repeatable(const Graph& graph, const Strategy& strategy) {
  const int layers = layer_count(graph);
  const int in_full = strategy.recompute_layers > 0 ? strategy.recompute_layers : layers;
  const std::vector<bool> is_kept = values_kept_for_backward(graph);

  std::vector<const Node*> makers(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.phase != Phase::forward || node.block < 1 || node.block > layers) continue;

    const auto costs_no_memory = [&](ValueId input) {
      const bool is_repeatable = makers[input] != nullptr && makers[input]->block == node.block;
      return is_kept[input] || is_repeatable || !graph.values[input].name.empty();
    };
    const bool is_chosen =
        strategy.recompute == Recompute::full
            ? node.block <= in_full
            : node.op->flops == nullptr && std::ranges::all_of(node.inputs, costs_no_memory);
    if (!is_chosen) continue;
    for (const ValueId output : node.outputs) makers[output] = &node;
  }
  return makers;
}

class Repeater {
 public:
  Repeater(const Graph& graph, const Strategy& strategy)
      : original_(graph), graph_(graph), makers_(repeatable(graph, strategy)) {}

  Graph run() {
    graph_.nodes.clear();
    for (const Node& node : original_.nodes) {
      graph_.nodes.push_back(node.phase == Phase::forward ? node : with_fresh_inputs(node));
    }
    return prune(std::move(graph_));
  }

 private:
  // What comes from another block is kept, and is where the repetition starts.
  Node with_fresh_inputs(Node node) {
    for (ValueId& input : node.inputs) {
      const Node* const maker = makers_[input];
      if (maker == nullptr || maker->block != node.block) continue;
      if (!fresh_.contains(input)) repeat(*maker);
      input = fresh_.at(input);
    }
    return node;
  }

  void repeat(const Node& forward) {
    Node node = with_fresh_inputs(forward);
    node.phase = Phase::backward;
    for (ValueId& output : node.outputs) {
      const ValueId original = std::exchange(output, graph_.add(graph_.values[output]));
      fresh_[original] = output;
    }
    graph_.nodes.push_back(std::move(node));
  }

  const Graph& original_;
  Graph graph_;
  std::vector<const Node*> makers_;
  std::map<ValueId, ValueId> fresh_;
};

}  // namespace

Graph recompute(Graph graph, const Strategy& strategy) {
  if (strategy.recompute == Recompute::none) return graph;
  return Repeater(graph, strategy).run();
}

}  // namespace plait
