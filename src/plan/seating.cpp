#include "plan/seating.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace plait {
namespace {

Place place_in_island(const Mesh& mesh, int rank) {
  return place_of(mesh, rank % rank_count(mesh));
}

// A replica is as fast as its slowest device, once the stages have layers to suit their fastest.
std::vector<double> replica_speeds(const Mesh& mesh, std::span<const double> speeds) {
  const int stage_ranks = rank_count(mesh) / mesh.pp;
  std::vector<double> replicas(mesh.dp, 1);
  for (int first = 0; first < std::ssize(speeds); first += stage_ranks) {
    const auto own = speeds.subspan(first, stage_ranks);
    const double fastest = std::ranges::max(own);
    for (int rank = 0; rank < stage_ranks; ++rank) {
      double& replica = replicas[place_of(mesh, rank).dp];
      replica = std::min(replica, own[rank] / fastest);
    }
  }
  return replicas;
}

// The most that each replica gets of `rows`.
std::vector<std::int64_t> given_rows(std::int64_t rows, std::vector<std::int64_t> shares) {
  const std::int64_t sum = std::reduce(shares.begin(), shares.end());
  for (std::int64_t& share : shares) share = divide_up(rows * share, sum);
  return shares;
}

void add_seat(std::vector<Seat>& seats, const Seat& seat) {
  const auto kind = [](const Seat& each) {
    return std::tuple(each.budget, each.tensor_load, each.zero_load);
  };
  const auto place = std::ranges::lower_bound(seats, kind(seat), {}, kind);
  if (place == seats.end() || kind(*place) != kind(seat)) seats.insert(place, seat);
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
    return route_of(party, mesh, berths, request.cluster.network, request.job.sync.islands);
  };
  const auto slowest_route = [&](Party party) {
    std::vector<Route> by_stage;
    by_stage.reserve(mesh.pp);
    for (int stage = 0; stage < mesh.pp; ++stage) {
      party.stages = {stage};
      by_stage.push_back(route(party));
    }
    return std::ranges::min(by_stage, {}, &Route::rate);
  };

  seating.tensor = slowest_route({.over = {Axis::tp}});
  seating.context = slowest_route({.over = {Axis::cp}});
  for (int stage = 1; stage < mesh.pp; ++stage) {
    const Route next = route({.stages = {stage - 1, stage}});
    if (stage == 1 || next.rate() < seating.pipeline.rate()) seating.pipeline = next;
  }
  for (const int size : group_sizes(mesh, request, berths[0])) {
    const Axes within = size > 1 ? Axes{Axis::dp} : Axes{};
    seating.zero[size] = {
        .within = slowest_route({.over = within, .shard_group = size}),
        .across = slowest_route(
            {.over = {Axis::dp, Axis::cp}, .shard_group = size, .across_groups = true})};
  }
}

}  // namespace

Seating seat(const Mesh& mesh, const PlanRequest& request, std::span<const Berth> berths,
             std::span<const DeviceMerit> devices) {
  std::vector<double> speeds;  // on the rank's own share
  speeds.reserve(devices.size());
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    speeds.push_back(devices[rank].speed / load_of(mesh.tp_shares, rank));
  }

  const std::int64_t rows = request.job.island_rows();
  const std::vector<std::int64_t>& given = request.fixed.replica_rows;
  Seating seating{.mesh = mesh,
                  .replica_rows = given.empty() ? apportion(rows, replica_speeds(mesh, speeds))
                                                : given_rows(rows, given),
                  .stages = std::vector<StageDevices>(mesh.pp)};
  const auto most_rows = static_cast<double>(std::ranges::max(seating.replica_rows));
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    const Place place = place_in_island(mesh, rank);
    const auto [speed, budget] = devices[rank];
    StageDevices& stage = seating.stages[place.pp];
    const double load = static_cast<double>(seating.replica_rows[place.dp]) / most_rows;
    stage.slowness = std::max(stage.slowness, load * devices[0].speed / speeds[rank]);
    add_seat(stage.seats, {.berth = berths[rank],
                           .budget = budget,
                           .tensor_load = load_of(mesh.tp_shares, place.tp),
                           .zero_load = load_of(mesh.zero_shares, place.dp)});
    seating.is_uniform &= speed == devices[0].speed && budget == devices[0].budget;
  }

  find_routes(seating, request, berths);
  return seating;
}

Bytes budget_of(const Berth& berth, const PlanRequest& request) {
  return std::min(berth.processor->memory, request.memory.value_or(berth.processor->memory));
}

}  // namespace plait
