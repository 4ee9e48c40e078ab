// Lists the strategies that the fixed flags allow, and ranks them by their estimates.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "plan/planner.h"
#include "plan/seating.h"

namespace plait {

struct Candidate {
  const Seating* seating = nullptr;
  Strategy strategy;
  std::int64_t micro_batch = 1;
  double seconds = 0;
  double fullness = 0;
};

struct Candidates {
  std::deque<Seating> seatings;
  std::vector<Candidate> likely;    // to fit, from the fastest
  std::vector<Candidate> smallest;  // the least full of each mesh, from the least full

  // Pipelines whose stages are independent branches. Only the simulator knows what they gain.
  std::vector<Candidate> side_by_side;
  std::int64_t count = 0;
};

// An estimate of memory may be too high by this factor.
constexpr double fullness_doubt = 1.15;

// `model` has one row. The result points into the request's cluster.
Candidates rank_candidates(const PlanRequest& request, const Graph& model);

}  // namespace plait
