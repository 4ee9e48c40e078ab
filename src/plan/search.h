// Simulates the most promising candidates, and ranks those that fit.
#pragma once

#include <optional>

#include "plan/planner.h"

namespace plait {

// `find_plans` without its checks, advice and suggestion.
PlanAnswer search(const PlanRequest& request);

// A good plan if any fits. It compiles nothing if the estimates leave no hope.
std::optional<RunPlan> first_fit(const PlanRequest& request);

}  // namespace plait
