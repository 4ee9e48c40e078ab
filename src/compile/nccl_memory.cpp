#include "compile/nccl_memory.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compile/groups.h"
#include "compile/placement.h"
#include "graph/share.h"

namespace plait {
namespace {

constexpr Bytes for_a_group = Bytes{600} << 20;
constexpr Bytes for_a_peer = Bytes{450} << 20;
constexpr int most_on_a_host = 8;

// Two members are linked anyway.
Bytes for_all_pairs(int members) {
  return members > 2 ? for_a_peer * (std::min(members, most_on_a_host) - 1) : 0;
}

bool has_unequal_parts(const ValueInfo& whole, int flat, const Mesh& mesh, const Place& place) {
  const std::vector<Share> shares = buffer_shares(whole.type.shape, whole.layout, mesh, place);
  const std::int64_t first = element_count(shares.front());
  return first % flat != 0 || (flat > 1 && !mesh.zero_shares.empty()) ||
         std::ranges::any_of(shares, [&](const Share& own) { return element_count(own) != first; });
}

// As comm/c10d.cpp decides: where NCCL's own collective will not do, each member sends to each.
bool links_all_pairs(const Program& program, const Place& place, const Node& node) {
  if (is_between_stages(node) || node.op == &op::shift) return false;
  const bool sums = node.op != &op::all_gather;
  const ValueInfo& whole = program.graph.values[sums ? node.inputs[0] : node.outputs[0]];
  if (sums && whole.type.dtype != DType::fp32) return true;
  if (node.op == &op::all_reduce) return node.attributes.all().contains("servers");
  return has_unequal_parts(whole, flat_of(program.graph, node), program.mesh, place);
}

// The rank's groups, and for each whether all its pairs are linked.
std::map<std::vector<int>, bool> groups_of(const Program& program, const Place& place) {
  std::map<std::vector<int>, bool> groups;

  // A group may have thousands of ranks, so each kind of node lists them once.
  std::map<std::tuple<const Op*, Axes, std::vector<int>, int>, bool*> known;
  for (const Node& node : program.graph.nodes) {
    if (!node.op->transfer || !runs_on(node, place.pp, program.mesh.pp)) continue;
    const int detail = is_between_stages(node) ? peer_of(node) : flat_of(program.graph, node);
    bool*& is_linked = known[{node.op, node.over, node.stages, detail}];
    if (is_linked == nullptr) is_linked = &groups[ranks_of(program, place, node)];
    *is_linked = *is_linked || links_all_pairs(program, place, node);
  }
  return groups;
}

}  // namespace

Bytes nccl_buffers(const Program& program, const Place& place, int islands) {
  const Mesh& mesh = program.mesh;
  Bytes total = islands > 1 ? for_a_group : 0;
  if (program.graph.nodes.empty()) {
    for (const int ranks : {mesh.pp, mesh.dp, mesh.cp, mesh.tp})
      total += ranks > 1 ? for_a_group : 0;
    return total + for_all_pairs(mesh.tp);
  }

  for (const auto& [ranks, is_linked] : groups_of(program, place)) {
    total += for_a_group + (is_linked ? for_all_pairs(static_cast<int>(ranks.size())) : 0);
  }
  return total;
}

}  // namespace plait
