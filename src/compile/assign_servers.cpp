#include "compile/passes.h"
#include "graph/op.h"

namespace plait {

Graph assign_servers(Graph graph, int servers) {
  if (servers == 0) return graph;
  for (Node& node : graph.nodes) {
    if (node.op != &op::all_reduce || (node.over & Axes{Axis::dp, Axis::cp}).empty()) continue;
    const ValueInfo& term = graph.values[node.inputs[0]];
    if (term.lifetime == Lifetime::sum && term.parameter >= 0) {
      node.attributes = node.attributes.with("servers", std::int64_t{servers});
    }
  }
  return graph;
}

}  // namespace plait
