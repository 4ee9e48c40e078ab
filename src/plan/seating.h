// What follows from laying one mesh over a cluster, whatever else the strategy says.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plan/link_time.h"
#include "plan/planner.h"
#include "plan/shares.h"

namespace plait {

// A device, and its parts of what tp and ZeRO split, over equal ones.
struct Seat {
  Berth berth;
  Bytes budget = 0;
  double tensor_load = 1;
  double zero_load = 1;
};

// The devices of one pipeline rank, in all islands.
struct StageDevices {
  double slowness = 0;      // the worst's time for its rows, over the first device's for the most
  std::vector<Seat> seats;  // one of each kind, from the least budget
};

struct ZeroRoutes {
  Route within;  // a group that shares out the state
  Route across;  // the like members of all groups, and the context ring
};

struct Seating {
  Mesh mesh;
  bool is_uniform = true;
  std::vector<std::int64_t> replica_rows;  // of an island's, in proportion to each replica's speed
  std::vector<StageDevices> stages;        // by pipeline rank

  // Each is the slowest that any stage has.
  Route tensor;
  Route context;
  Route pipeline;
  std::map<int, ZeroRoutes> zero;  // by the size of the groups; 1 is no ZeRO
};

// `berths` and `devices` are those of the mesh's ranks in all islands.
Seating seat(const Mesh& mesh, const PlanRequest& request, std::span<const Berth> berths,
             std::span<const DeviceMerit> devices);

Bytes budget_of(const Berth& berth, const PlanRequest& request);

}  // namespace plait
