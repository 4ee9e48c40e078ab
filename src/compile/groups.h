// Which ranks take part in a transfer.
#pragma once

#include <vector>

#include "compile/program.h"
#include "graph/op.h"

namespace plait {

inline bool is_between_stages(const Node& node) {
  return node.op == &op::send || node.op == &op::receive;
}

// The pipeline rank at the other end of such a node.
inline int peer_of(const Node& node) { return static_cast<int>(node.attributes.integer("peer")); }

// The size of ZeRO's groups, if the node takes or gives a flat value.
int flat_of(const Graph& graph, const Node& node);

// The group in which the rank at `own` runs the node, in ascending order.
std::vector<int> ranks_of(const Program& program, const Place& own, const Node& node);

}  // namespace plait
