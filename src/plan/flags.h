// A plan in the words of the command line.
#pragma once

#include <string>
#include <vector>

#include "plan/planner.h"

namespace plait {

// Enough for `plait train` to arrive at the same plan.
std::vector<std::string> flags_of(const RunPlan& plan, const PlanRequest& request);

// Without the flags that say "none" or "1".
std::string short_flags(const RunPlan& plan);

}  // namespace plait
