// What follows from laying one mesh over a cluster, whatever else the strategy says.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plan/link_time.h"
#include "plan/planner.h"

namespace plait {

// The worst of the devices of one pipeline rank.
struct StageDevices {
  double slowness = 0;  // its time for its rows, over the first device's for the most rows
  Bytes budget = 0;
  Berth berth;  // of the one with that budget
};

struct ZeroRoutes {
  Route within;  // a group that shares out the state
  Route across;  // the like members of all groups, and the context ring
};

struct Seating {
  Mesh mesh;
  bool is_uniform = true;
  std::vector<std::int64_t> replica_rows;  // of a batch, in proportion to each replica's speed
  std::vector<StageDevices> stages;        // by pipeline rank

  Route tensor;
  Route context;
  Route pipeline;                  // the slowest between neighbours
  std::map<int, ZeroRoutes> zero;  // by the size of the groups; 1 is no ZeRO
};

// `speeds` are the devices' on the job's model, by rank and in any unit.
Seating seat(const Mesh& mesh, const PlanRequest& request, std::span<const Berth> berths,
             std::span<const double> speeds);

Bytes budget_of(const Berth& berth, const PlanRequest& request);

}  // namespace plait
