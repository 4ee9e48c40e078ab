#include "compile/passes.h"
#include "compile/placement.h"

namespace plait {

Graph assign_servers(Graph graph, int servers) {
  if (servers == 0) return graph;
  for (Node& node : graph.nodes) {
    if (reduces_a_gradient(graph, node) && !(node.over & Axes{Axis::dp, Axis::cp}).empty()) {
      node.attributes = node.attributes.with("servers", std::int64_t{servers});
    }
  }
  return graph;
}

}  // namespace plait
