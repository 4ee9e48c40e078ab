#include "compile/placement.h"

#include <map>
#include <set>

#include "graph/op.h"

namespace plait {

std::vector<std::vector<int>> holders_of_parameters(const Graph& graph, int pipeline_ranks) {
  std::vector<std::set<int>> ranks(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    if (is_per_step(node.phase)) continue;
    for (const ValueId input : node.inputs) {
      const int parameter = graph.values[input].parameter;
      if (parameter >= 0) ranks[parameter].insert(rank_of_stage(node.stages[0], pipeline_ranks));
    }
  }

  std::vector<std::vector<int>> holders;
  holders.reserve(ranks.size());
  for (const std::set<int>& some : ranks) holders.emplace_back(some.begin(), some.end());
  return holders;
}

std::vector<int> layers_of_stages(const Graph& graph) {
  std::map<int, int> stage_of_block;
  for (const Node& node : graph.nodes) {
    if (node.phase == Phase::forward && !node.op->transfer)
      stage_of_block[node.block] = node.stages[0];
  }
  std::vector<int> layers(stage_of_block.rbegin()->second + 1);
  for (const auto& [block, stage] : stage_of_block) ++layers[stage];
  --layers.front();  // the embeddings
  --layers.back();   // the head
  return layers;
}

std::vector<int> layers_cut_like(const Graph& model, const Graph& staged) {
  std::vector<int> layers = layers_of_stages(staged);
  if (block_count(model) == block_count(staged)) return layers;

  std::map<std::string, std::set<int>> readers;
  for (const Node& node : staged.nodes) {
    const int parameter = parameter_of(staged, node);
    if (parameter < 0 || node.phase != Phase::forward || node.op->transfer) continue;
    readers[staged.parameters[parameter].name].insert(node.stages[0]);
  }

  // A layer goes to the next stage that has its weights, and one without any stays.
  std::map<int, int> stage_of_layer;
  const int last_layer = layer_count(model);
  int stage = 0;
  for (const Node& node : model.nodes) {
    if (node.block == 0 || node.block > last_layer) continue;
    if (const int parameter = parameter_of(model, node); parameter >= 0) {
      const std::set<int>& stages = readers[model.parameters[parameter].name];
      if (const auto next = stages.lower_bound(stage); next != stages.end()) stage = *next;
    }
    stage_of_layer[node.block] = stage;
  }
  std::ranges::fill(layers, 0);
  for (const auto& [layer, own] : stage_of_layer) ++layers[own];
  return layers;
}

int parameter_of(const Graph& graph, const Node& node) {
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *operands) {
      if (graph.values[value].parameter >= 0) return graph.values[value].parameter;
    }
  }
  return -1;
}

double cost_of(const Graph& graph, const Node& node) {
  if (node.op->flops != nullptr) return node.op->flops(graph, node);

  // CPUs do about 10 FLOPs while they move a byte, and GPUs 100 or more.
  constexpr double flops_per_byte = 30;
  double bytes = 0;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *operands) {
      const ValueInfo& value = graph.values[id];
      const bool is_table = value.parameter >= 0 || value.type.shape.empty() ||
                            value.type.shape[0].name != role::batch;
      if (is_table) continue;  // a look-up touches few of its rows
      bytes += static_cast<double>(element_count(value.type.shape) * size_of(value.type.dtype));
    }
  }
  return flops_per_byte * bytes;
}

}  // namespace plait
