// Attention under context parallelism. Each rank keeps its queries, while the keys and values go
// round the ring; the next pair travels while the present one is in use.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace plait {

// The inputs of `node` that go round the ring, if it is attention or its gradient, or else none.
std::vector<std::size_t> ring_inputs(const Node& node);

// The nodes that replace `node`, whose keys and values are split along cp. Adds their values.
std::vector<Node> ring_nodes(Graph& graph, const Node& node, int ranks);

}  // namespace plait
