#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <utility>

#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

bool is_reduction(const Graph& graph, const Node& node) {
  const bool stacks_for_one =
      node.op == &op::reshard && !graph.values[node.outputs[0]].layout.stacked.empty();
  return !is_per_step(node.phase) &&
         (node.op == &op::all_reduce || node.op == &op::reduce_scatter || stacks_for_one);
}

void sort_nodes(Graph& graph, const std::vector<int>& keys) {
  std::vector<NodeId> order(graph.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return keys[id]; });

  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const NodeId id : order) nodes.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(nodes);
}

bool gathers_a_copy(const Graph& graph, const Node& node) {
  return node.phase == Phase::prepare && node.op == &op::all_gather &&
         graph.values[node.inputs[0]].lifetime == Lifetime::step;
}

// Moves some nodes up to the writers of their operands.
void hoist(Graph& graph, bool (*is_wanted)(const Graph&, const Node&)) {
  const auto writers = writers_of(graph);
  std::vector<NodeId> follows(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    follows[id] = is_wanted(graph, node) ? follows[writers[node.inputs[0]][0]] : id;
  }
  sort_nodes(graph, follows);
}

// ZeRO gathers a block's weights while the block before it runs, and takes delivery of its part of
// the gradients only when the block after it has run. Each tile counts as a block.
void prefetch(Graph& graph) {
  std::vector<int> keys;
  int turn = 0;  // counts the blocks that the two passes have entered
  constexpr std::pair nowhere = {false, -1};
  std::pair last = nowhere;
  for (const Node& node : graph.nodes) {
    const ValueInfo& operand = graph.values[node.inputs[0]];
    if (operand.layout.flat > 1 && tile_of(operand.type.shape)) last = nowhere;

    if (is_per_step(node.phase)) {
      keys.push_back(node.phase == Phase::prepare ? INT_MIN : INT_MAX);
    } else if (operand.layout.flat == 1) {
      const std::pair now = {node.phase == Phase::forward, node.block};
      if (std::exchange(last, now) != now) ++turn;
      keys.push_back(2 * turn);
    } else if (node.op == &op::all_gather) {
      const bool is_entered = last == std::pair(node.phase == Phase::forward, node.block);
      keys.push_back((2 * (is_entered ? turn - 1 : turn)) - 1);
    } else {
      keys.push_back((2 * (turn + 1)) + 1);
    }
  }
  sort_nodes(graph, keys);
}

// Each bucket takes gradients in the order in which the backward pass completes them.
std::vector<Node> fill_buckets(const Graph& graph, std::vector<Node> reductions,
                               const Strategy& strategy) {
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
    const ValueInfo& gradient = graph.values[node.inputs[0]];
    const Bytes bytes = buffer_bytes(gradient.type, gradient.layout, strategy.mesh, {});
    Open& last = open[{node.over, node.stages}];
    if (last.bytes == 0 || last.bytes + bytes > strategy.bucket_bytes) {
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

Graph overlap(Graph graph, const Strategy& strategy) {
  hoist(graph, is_reduction);  // an input's gradient travels while the weight's is computed
  prefetch(graph);
  if (!strategy.overlaps_update()) hoist(graph, gathers_a_copy);

  std::vector<Node> reductions;
  std::vector<Node> others;
  for (const Node& node : graph.nodes) {
    (reduces_a_gradient(graph, node) ? reductions : others).push_back(node);
  }

  const std::vector<Node> buckets = fill_buckets(graph, std::move(reductions), strategy);
  others.insert(std::ranges::find(others, Phase::update, &Node::phase), buckets.begin(),
                buckets.end());
  graph.nodes = std::move(others);
  return graph;
}

}  // namespace plait
