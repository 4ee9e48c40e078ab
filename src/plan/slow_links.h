// When one node, local SGD or DiLoCo is worth suggesting.
#pragma once

#include <string>

#include "plan/planner.h"

namespace plait {

// Empty, unless the links hold `best` back and one of these would be quicker.
std::string suggest_for_slow_links(const PlanRequest& request, const RunPlan& best);

}  // namespace plait
