// Compiles and simulates one candidate, and writes down all that is known of it.
#pragma once

#include <vector>

#include "plan/candidates.h"
#include "plan/planner.h"

namespace plait {

struct Evaluation {
  RunPlan plan;
  double fullness = 0;  // as an estimate counts it
  double effort = 0;    // that it took, in about the microseconds of one core
};

Evaluation evaluate(const PlanRequest& request, const Candidate& candidate);

// The plan in a quicker order of its tasks that also fits, if a search finds one.
RunPlan with_searched_order(const PlanRequest& request, RunPlan plan);

Prices price(const Program& program, const PlanRequest& request, const RunPlan& plan);

}  // namespace plait
