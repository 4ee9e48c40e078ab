// What to change when nothing fits.
#pragma once

#include <string>

#include "plan/planner.h"

namespace plait {

// Tries changes from the smallest to the largest, and names the first with which a plan fits.
// `nearest` is the plan that came closest without any.
std::string advise(const PlanRequest& request, const RunPlan& nearest);

}  // namespace plait
