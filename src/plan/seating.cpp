#include "plan/seating.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace plait {
namespace {

// Gives each row in turn to the replica that would finish it first.
std::vector<std::int64_t> apportion(std::int64_t batch, const std::vector<double>& speeds) {
  const double total = std::reduce(speeds.begin(), speeds.end());
  std::vector<std::int64_t> rows;
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (const double speed : speeds) {
    rows.push_back(static_cast<std::int64_t>(static_cast<double>(batch) * speed / total));
    offers.emplace(static_cast<double>(rows.back() + 1) / speed, rows.size() - 1);
  }
  for (batch -= std::reduce(rows.begin(), rows.end()); batch > 0; --batch) {
    const std::size_t replica = offers.top().second;
    offers.pop();
    offers.emplace(static_cast<double>(++rows[replica] + 1) / speeds[replica], replica);
  }
  return rows;
}

// A replica is as fast as its slowest device, once the stages have layers to suit their fastest.
std::vector<double> replica_speeds(const Mesh& mesh, std::span<const double> speeds) {
  const int stage_ranks = rank_count(mesh) / mesh.pp;
  std::vector<double> replicas(mesh.dp, 1);
  for (int stage = 0; stage < mesh.pp; ++stage) {
    const auto own = speeds.subspan(stage * stage_ranks, stage_ranks);
    const double fastest = std::ranges::max(own);
    for (int rank = 0; rank < stage_ranks; ++rank) {
      double& replica = replicas[place_of(mesh, rank).dp];
      replica = std::min(replica, own[rank] / fastest);
    }
  }
  return replicas;
}

// ZeRO's groups may be all the replicas, or those on one node.
std::vector<int> group_sizes(const Mesh& mesh, const PlanRequest& request, const Berth& berth) {
  const int on_node = static_cast<int>(berth.machine->devices.size()) / (mesh.tp * mesh.cp);
  const int group = request.fixed.shard_group.value_or(on_node);
  std::vector<int> sizes = {1, mesh.dp};
  if (group > 1 && mesh.dp % group == 0) sizes.push_back(group);
  return sizes;
}

void find_routes(Seating& seating, const PlanRequest& request, std::span<const Berth> berths) {
  const Mesh& mesh = seating.mesh;
  const auto route = [&](const Party& party) {
    return route_of(party, mesh, berths, request.cluster.network);
  };
  seating.tensor = route({.over = {Axis::tp}, .stages = {0}});
  seating.context = route({.over = {Axis::cp}, .stages = {0}});
  for (int stage = 1; stage < mesh.pp; ++stage) {
    const Route next = route({.stages = {stage - 1, stage}});
    if (stage == 1 || next.rate < seating.pipeline.rate) seating.pipeline = next;
  }
  for (const int size : group_sizes(mesh, request, berths[0])) {
    const Axes within = size > 1 ? Axes{Axis::dp} : Axes{};
    seating.zero[size] = {.within = route({.over = within, .stages = {0}, .shard_group = size}),
                          .across = route({.over = {Axis::dp, Axis::cp},
                                           .stages = {0},
                                           .shard_group = size,
                                           .across_groups = true})};
  }
}

}  // namespace

Seating seat(const Mesh& mesh, const PlanRequest& request, std::span<const Berth> berths,
             std::span<const double> speeds) {
  berths = berths.first(rank_count(mesh));
  Seating seating{.mesh = mesh,
                  .replica_rows = apportion(request.job.batch, replica_speeds(mesh, speeds)),
                  .stages = std::vector<StageDevices>(mesh.pp)};
  const auto most_rows = static_cast<double>(std::ranges::max(seating.replica_rows));
  for (int rank = 0; rank < std::ssize(berths); ++rank) {
    const Place place = place_of(mesh, rank);
    const Berth& berth = berths[rank];
    StageDevices& stage = seating.stages[place.pp];
    const double load = static_cast<double>(seating.replica_rows[place.dp]) / most_rows;
    stage.slowness = std::max(stage.slowness, load * speeds[0] / speeds[rank]);
    if (stage.budget == 0 || budget_of(berth, request) < stage.budget) {
      stage.budget = budget_of(berth, request);
      stage.berth = berth;
    }
    seating.is_uniform &=
        speeds[rank] == speeds[0] && budget_of(berth, request) == budget_of(berths[0], request);
  }

  find_routes(seating, request, berths);
  return seating;
}

Bytes budget_of(const Berth& berth, const PlanRequest& request) {
  return std::min(berth.processor->memory, request.memory.value_or(berth.processor->memory));
}

}  // namespace plait
