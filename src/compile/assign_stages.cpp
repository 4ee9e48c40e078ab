#include <numeric>

#include "compile/balance.h"
#include "compile/passes.h"
#include "compile/placement.h"

namespace plait {
namespace {

// The embeddings are the first block and the head is the last; the others are the model's layers.
std::vector<int> stage_of_each_block(const Graph& graph, const Strategy& strategy) {
  std::vector<int> sizes = strategy.stage_layers;
  if (sizes.empty()) {
    sizes = balance_blocks(graph, strategy.stages());
  } else {
    ++sizes.front();
    ++sizes.back();
  }

  std::vector<int> stages;
  for (int stage = 0; stage < std::ssize(sizes); ++stage) {
    stages.insert(stages.end(), sizes[stage], stage);
  }
  return stages;
}

}  // namespace

Graph assign_stages(Graph graph, const Strategy& strategy) {
  const std::vector<int> stage_of_block = stage_of_each_block(graph, strategy);
  for (Node& node : graph.nodes) {
    if (!is_per_step(node.phase)) node.stages = {stage_of_block.at(node.block)};
  }

  const auto holders = holders_of_parameters(graph, strategy.mesh.pp);
  std::vector<int> everyone(strategy.mesh.pp);
  std::iota(everyone.begin(), everyone.end(), 0);
  for (Node& node : graph.nodes) {
    if (!is_per_step(node.phase)) continue;
    const int parameter = parameter_of(graph, node);
    node.stages = parameter >= 0 ? holders[parameter] : everyone;
  }
  return graph;
}

}  // namespace plait
