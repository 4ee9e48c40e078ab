// Simulates the most promising candidates, and ranks those that fit.
#pragma once

#include <optional>

#include "plan/planner.h"

namespace plait {

// All of `find_plans` but the advice.
PlanAnswer search(const PlanRequest& request);

// A good plan if any fits. It compiles nothing if the estimates leave no hope.
std::optional<RunPlan> first_fit(const PlanRequest& request);

}  // namespace plait
