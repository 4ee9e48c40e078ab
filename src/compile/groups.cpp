#include "compile/groups.h"

#include <algorithm>

namespace plait {
namespace {

// A flat value is gathered and scattered within a group, and summed between like parts of all
// groups.
bool takes_part(const Graph& graph, const Node& node, int own_dp, int dp) {
  const int flat = flat_of(graph, node);
  if (flat == 1) return true;
  return node.op == &op::all_reduce ? dp % flat == own_dp % flat : dp / flat == own_dp / flat;
}

}  // namespace

int flat_of(const Graph& graph, const Node& node) {
  if (is_between_stages(node)) return 1;
  return std::max(graph.values[node.inputs[0]].layout.flat,
                  graph.values[node.outputs[0]].layout.flat);
}

std::vector<int> ranks_of(const Program& program, const Place& own, const Node& node) {
  std::vector<int> pipeline_ranks = {own.pp};
  if (node.over.has(Axis::pp)) pipeline_ranks = node.stages;
  if (is_between_stages(node)) pipeline_ranks.push_back(peer_of(node));

  std::vector<int> ranks;
  for (Place place : places_along(program.mesh, own, node.over - Axes{Axis::pp})) {
    if (!takes_part(program.graph, node, own.dp, place.dp)) continue;
    for (const int pp : pipeline_ranks) {
      place.pp = pp;
      ranks.push_back(rank_at(program.mesh, place));
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace plait
