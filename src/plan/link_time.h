// Which links a group of ranks talks over, and how long its transfers take on them.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "graph/mesh.h"
#include "plan/cluster.h"

namespace plait {

// The ranks that take part in one transfer, for every place at which it happens at once.
struct Party {
  Axes over;                   // they differ along these axes, apart from pp,
  std::vector<int> stages;     // and are on these pipeline ranks
  int shard_group = 1;         // along dp, only neighbours in a group of this size, if above 1,
  bool across_groups = false;  // or else only like members of all groups

  auto operator<=>(const Party&) const = default;
};

// The way of the worst placed among a party's groups.
struct Route {
  int ranks = 1;
  int nodes = 1;

  // What a rank gets within its node, and a node's members together to other nodes, while the other
  // groups use the same links.
  double inner_rate = INFINITY;
  double outer_rate = INFINITY;
  double inner_latency = 0;
  double outer_latency = 0;

  bool has_levels =
      false;  // as on CPUs, a collective goes within each node, and then between nodes

  [[nodiscard]] double rate() const { return std::min(inner_rate, outer_rate); }
};

Route route_of(const Party& party, const Mesh& mesh, std::span<const Berth> berths,
               const Link& network, int islands = 1);

// Between the like ranks of islands that have `island_ranks` each.
Route route_between_islands(int island_ranks, int islands, std::span<const Berth> berths,
                            const Link& network);

// From one rank to another.
double send_seconds(const Route& route, double bytes);

// An all-gather or a reduce-scatter round a ring, or one on each level. `bytes` is the size of the
// whole.
double ring_seconds(const Route& route, double bytes);

// Twice round the ring, or up and down a tree of the nodes if that is quicker.
double all_reduce_seconds(const Route& route, double bytes);

// The same sum through parameter servers, first within each node and then between nodes.
double server_seconds(const Route& route, int servers, double bytes);

}  // namespace plait
