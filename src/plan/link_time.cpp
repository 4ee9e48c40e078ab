#include "plan/link_time.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

std::vector<int> replicas_of(const Party& party, const Mesh& mesh, int own) {
  if (!party.over.has(Axis::dp)) return {own};
  const int size = party.shard_group;
  const bool is_spread = party.across_groups || size == 1;
  const int first = is_spread ? own % size : own - (own % size);

  std::vector<int> replicas(is_spread ? mesh.dp / size : size);
  for (int i = 0; i < std::ssize(replicas); ++i) replicas[i] = first + (is_spread ? i * size : i);
  return replicas;
}

// In ascending order.
std::vector<int> group_of(const Party& party, const Mesh& mesh, const Place& own) {
  const std::vector<int> replicas = replicas_of(party, mesh, own.dp);
  std::vector<int> ranks;
  for (Place place : places_along(mesh, own, party.over & Axes{Axis::cp, Axis::tp})) {
    for (const int stage : party.stages) {
      for (const int replica : replicas) {
        place.pp = stage;
        place.dp = replica;
        ranks.push_back(rank_at(mesh, place));
      }
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

// Lowers `route` to what `ranks` get. A node's network is shared by those of its ranks that run the
// same instruction, and a group has the parts of its members there.
void include_group(Route& route, const std::vector<int>& ranks, std::span<const Berth> berths,
                   const Link& network, int ranks_in_step) {
  const bool crosses_nodes = berths[ranks.front()].node != berths[ranks.back()].node;
  int nodes = 0;
  for (auto first = ranks.begin(); first != ranks.end(); ++nodes) {
    const Berth& berth = berths[*first];
    const auto end =
        std::find_if(first, ranks.end(), [&](int rank) { return berths[rank].node != berth.node; });
    const auto members = static_cast<double>(end - first);
    const double hop = berth.processor->tuning.hop_seconds;
    first = end;

    if (const Link& link = berth.machine->link; members > 1) {
      route.inner_rate = std::min(route.inner_rate, link.rate * link.share);
      route.inner_latency = std::max(route.inner_latency, link.latency + hop);
    }
    if (crosses_nodes) {
      const double users = std::min<int>(std::ssize(berth.machine->devices), ranks_in_step);
      double each = network.rate / std::max(users, members);
      if (!berth.processor->is_cpu) each = std::min(each, berth.processor->host_rate);
      route.outer_rate = std::min(route.outer_rate, members * each * network.share);
      route.outer_latency = network.latency + hop;
    }
  }
  route.ranks = static_cast<int>(ranks.size());
  route.nodes = std::max(route.nodes, nodes);
}

}  // namespace

Route route_of(const Party& party, const Mesh& mesh, std::span<const Berth> berths,
               const Link& network, int islands) {
  const int stage_ranks = rank_count(mesh) / mesh.pp;
  Route route{.has_levels = berths[0].processor->is_cpu};

  std::vector<bool> is_seen(stage_ranks);
  for (int rank = 0; rank < stage_ranks; ++rank) {
    if (is_seen[rank]) continue;
    const std::vector<int> ranks = group_of(party, mesh, place_of(mesh, rank));
    for (const int member : ranks) is_seen[member % stage_ranks] = true;
    for (int island = 0; island < islands; ++island) {
      include_group(route, ranks, berths.subspan(island * rank_count(mesh)), network, stage_ranks);
    }
  }
  return route;
}

Route route_between_islands(int island_ranks, int islands, std::span<const Berth> berths,
                            const Link& network) {
  return route_of({.over = {Axis::dp}, .stages = {0}}, {.dp = islands, .tp = island_ranks}, berths,
                  network);
}

double send_seconds(const Route& route, double bytes) {
  return std::max(route.inner_latency, route.outer_latency) + (bytes / route.rate());
}

double ring_seconds(const Route& route, double bytes) {
  if (route.has_levels) {
    const double members = 1.0 * route.ranks / route.nodes;
    return ((members - 1) * (route.inner_latency + (bytes / members / route.inner_rate))) +
           ((route.nodes - 1) * (route.outer_latency + (bytes / route.nodes / route.outer_rate)));
  }
  const double latency = ((route.ranks - route.nodes) * route.inner_latency) +
                         ((route.nodes - 1) * route.outer_latency);
  return latency + (bytes / route.rate() * (route.ranks - 1) / route.ranks);
}

double all_reduce_seconds(const Route& route, double bytes) {
  const double ring = 2 * ring_seconds(route, bytes);
  if (route.nodes == 1 || route.has_levels) return ring;

  // A chain within each node, and a pair of binary trees between them, as in NCCL.
  const double chain = (static_cast<double>(route.ranks) / route.nodes) - 1;
  const double latency =
      (chain * route.inner_latency) + (std::ceil(std::log2(route.nodes)) * route.outer_latency);
  return std::min(ring, 2 * (latency + (bytes / route.rate())));
}

double server_seconds(const Route& route, int servers, double bytes) {
  // A server trades its part with every other member, and the rest with the other servers.
  const auto level = [&](double members, double serving, double rate, double latency) {
    serving = std::clamp(serving, 1.0, members);
    return members > 1 ? (2 * latency) + ((members + serving - 2) * bytes / serving / rate) : 0;
  };
  const double nodes = route.nodes;
  return level(route.ranks / nodes, servers / nodes, route.inner_rate, route.inner_latency) +
         level(nodes, servers, route.outer_rate, route.outer_latency);
}

}  // namespace plait
