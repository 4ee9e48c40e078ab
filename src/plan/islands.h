// When local SGD and DiLoCo are worth suggesting.
#pragma once

#include <string>

#include "plan/planner.h"

namespace plait {

// Empty, unless the links hold `best` back and islands would be much quicker.
std::string suggest_islands(const PlanRequest& request, const RunPlan& best);

}  // namespace plait
