#include <algorithm>
#include <map>
#include <numeric>

#include "compile/passes.h"
#include "graph/op.h"

namespace plait {
namespace {

bool is_reduction(const Graph& graph, const Node& node) {
  const bool stacks_for_one =
      node.op == &op::reshard && !graph.values[node.outputs[0]].layout.stacked.empty();
  return !is_per_step(node.phase) &&
         (node.op == &op::all_reduce || node.op == &op::reduce_scatter || stacks_for_one);
}

// The gradient of a layer's input then travels while that of its weight is computed.
void hoist_reductions(Graph& graph) {
  const auto writers = writers_of(graph);
  std::vector<NodeId> follows(graph.nodes.size());
  std::iota(follows.begin(), follows.end(), 0);
  std::vector<NodeId> order = follows;

  for (const NodeId id : order) {
    const Node& node = graph.nodes[id];
    if (is_reduction(graph, node)) follows[id] = follows[writers[node.inputs[0]][0]];
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return follows[id]; });

  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const NodeId id : order) nodes.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(nodes);
}

// Each bucket takes gradients in the order in which the backward pass completes them.
std::vector<Node> fill_buckets(const Graph& graph, std::vector<Node> reductions, Bytes limit) {
  const auto writers = writers_of(graph);
  std::ranges::stable_sort(reductions, {},
                           [&](const Node& node) { return writers[node.inputs[0]].back(); });

  struct Open {
    std::size_t index = 0;
    Bytes bytes = 0;
  };
  std::map<std::pair<Axes, std::vector<int>>, Open> open;  // for each group of ranks
  std::vector<Node> buckets;
  for (const Node& node : reductions) {
    const Bytes bytes = element_count(graph.shape(node.inputs[0])) * size_of(DType::fp32);
    Open& last = open[{node.over, node.stages}];
    if (last.bytes == 0 || last.bytes + bytes > limit) {
      last = {.index = buckets.size()};
      buckets.push_back(node);
    } else {
      buckets[last.index].inputs.push_back(node.inputs[0]);
      buckets[last.index].outputs.push_back(node.outputs[0]);
    }
    last.bytes += bytes;
  }
  return buckets;
}

}  // namespace

Graph overlap(Graph graph, Bytes bucket_bytes) {
  hoist_reductions(graph);

  std::vector<Node> reductions;
  std::vector<Node> others;
  for (const Node& node : graph.nodes) {
    const bool of_gradient = node.op == &op::all_reduce &&
                             graph.values[node.inputs[0]].lifetime == Lifetime::sum &&
                             graph.values[node.inputs[0]].parameter >= 0;
    (of_gradient ? reductions : others).push_back(node);
  }

  const std::vector<Node> buckets = fill_buckets(graph, std::move(reductions), bucket_bytes);
  others.insert(std::ranges::find(others, Phase::update, &Node::phase), buckets.begin(),
                buckets.end());
  graph.nodes = std::move(others);
  return graph;
}

}  // namespace plait
