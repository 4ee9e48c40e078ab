#include "models/lora.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "graph/op.h"
#include "graph/ops.h"
#include "models/layers.h"

namespace plait {
namespace {

constexpr std::string_view weight_suffix = ".weight";

std::string module_of(const std::string& parameter) {
  return parameter.substr(0, parameter.rfind('.'));
}

// Empty unless the node is a linear layer.
std::string layer_of(const Graph& graph, const Node& node) {
  if (node.op != &op::matmul || graph.values[node.inputs[1]].parameter < 0) return {};
  return module_of(graph.parameters[graph.values[node.inputs[1]].parameter].name);
}

bool is_named_by(const std::string& layer, const std::string& target) {
  return layer == target || layer.ends_with("." + target);
}

std::set<std::string> chosen_layers(const Graph& model, const std::vector<std::string>& targets) {
  std::set<std::string> frozen;
  std::set<std::string> in_blocks;
  for (const Node& node : model.nodes) {
    const std::string layer = layer_of(model, node);
    if (layer.empty() || !model.parameters[model.values[node.inputs[1]].parameter].frozen) continue;
    frozen.insert(layer);
    if (node.block < model.nodes.back().block) in_blocks.insert(layer);
  }
  if (targets.empty() || targets == std::vector<std::string>{"all-linear"}) return in_blocks;

  std::set<std::string> chosen;
  for (const std::string& target : targets) {
    const auto is_named = [&](const std::string& layer) { return is_named_by(layer, target); };
    std::ranges::copy_if(frozen, std::inserter(chosen, chosen.end()), is_named);
    if (std::ranges::any_of(frozen, is_named)) continue;

    const int head = model.values[model.nodes.back().inputs[1]].parameter;
    if (is_named(module_of(model.parameters.at(head).name))) {
      refuse("LoRA's target {} is the output layer, which Plait does not adapt; leave it out",
             target);
    }
    std::set<std::string> endings;
    for (const std::string& layer : in_blocks) endings.insert(layer.substr(layer.rfind('.') + 1));
    refuse("LoRA's target {} is none of the model's linear layers; give --lora-targets from {}",
           target, join(std::vector(endings.begin(), endings.end()), ", "));
  }
  return chosen;
}

// What the adapter adds to a layer's output `y`. It starts as zero.
Value adaptation(Value x, Value y, const std::string& layer, const Lora& lora) {
  Builder& builder = x.builder();
  const Shape in = features(x);
  const Shape out = features(y);
  const Shape rank = {{"lora_rank", lora.rank}};

  // The variance is that of PEFT's uniform start.
  const Initializer start{.deviation = 1 / std::sqrt(3 * element_count(in))};
  const Value down = builder.parameter({.name = layer + std::string(lora_down),
                                        .stored_shape = {lora.rank, element_count(in)},
                                        .initializer = start,
                                        .may_be_new = true},
                                       {x.dtype(), rank + in});
  const Value up = builder.parameter({.name = layer + std::string(lora_up),
                                      .stored_shape = {element_count(out), lora.rank},
                                      .may_be_new = true},
                                     {x.dtype(), out + rank});

  x = dropout(x, builder.input("noise", {DType::int64, {x.dim(0)}}), lora.dropout,
              layer + ".lora_dropout");
  x = matmul(x, down, {.depth = static_cast<int>(in.size()), .transpose_b = true});
  return matmul(x * lora.scale(), up, {.transpose_b = true});
}

}  // namespace

Graph add_lora(Graph model, const Lora& lora, bool trains_head) {
  // A layer of the head that a target names in full is adapted instead, as PEFT does BERT's pooler.
  for (Parameter& parameter : model.parameters) {
    const std::string layer = module_of(parameter.name);
    parameter.frozen =
        !trains_head || !parameter.may_be_new || std::ranges::count(lora.targets, layer) > 0;
  }
  const std::set<std::string> layers = chosen_layers(model, lora.targets);

  const std::vector<Node> nodes = std::exchange(model.nodes, {});
  Builder builder(std::move(model));
  Graph& graph = builder.graph();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    graph.nodes.push_back(*node);
    const std::string layer = layer_of(graph, *node);
    if (!layers.contains(layer)) continue;
    if (lora.adapts_parameters && !node->attributes.flag("transpose_b")) {
      refuse("the adapter's target_parameters would add to {} transposed; merge it with PEFT first",
             layer);
    }

    // A bias stays next to its product, with which it is fused.
    const Value x = builder.value(node->inputs[0]);
    if (node[1].op == &op::add && graph.values[node[1].inputs[1]].parameter >= 0)
      graph.nodes.push_back(*++node);

    // Later nodes read the sum under the name of the layer's own output.
    const Value y = builder.value(node->outputs[0]);
    const Value plain = builder.value(graph.add(graph.values[y.id()]));
    graph.nodes.back().outputs[0] = plain.id();
    builder.move_to(Phase::forward, node->block);
    builder.emit_into(op::add, {}, {plain, adaptation(x, y, layer, lora)}, {y});
  }
  return prune(std::move(graph));
}

std::map<std::string, bool> adapted_weights(const Graph& model) {
  std::set<std::string> names;
  for (const Parameter& parameter : model.parameters) names.insert(parameter.name);

  std::map<std::string, bool> weights;
  for (const Node& node : model.nodes) {
    const std::string layer = layer_of(model, node);
    if (!names.contains(layer + std::string(lora_down))) continue;
    weights[layer + std::string(weight_suffix)] = !node.attributes.flag("transpose_b");
  }
  return weights;
}

}  // namespace plait
