#include "compile/contents.h"

#include <algorithm>

#include "graph/op.h"

namespace plait {

std::vector<Content> contents_of(const Graph& graph) {
  std::vector<Content> contents(graph.values.size(), Content::activations);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& value = graph.values[id];
    if (value.lifetime != Lifetime::run || value.parameter < 0) continue;
    contents[id] = value.name == "weight" ? Content::weights : Content::optimizer;
  }

  for (const Node& node : graph.nodes) {
    if (node.op == &op::copy && node.phase == Phase::prepare) {
      contents[node.inputs[0]] = Content::optimizer;
    }
    for (const ValueId output : node.outputs) {
      const ValueInfo& value = graph.values[output];
      const Shape& shape = value.type.shape;
      const bool has_rows = std::ranges::count(shape, role::batch, &Dim::name) > 0;
      if (value.lifetime == Lifetime::run || has_rows || shape.empty()) continue;

      const bool is_weight = node.phase == Phase::prepare || node.op == &op::all_gather;
      contents[output] = is_weight ? Content::weights : Content::gradients;
    }
  }
  return contents;
}

}  // namespace plait
