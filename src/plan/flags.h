// A plan in the words of the command line.
#pragma once

#include <string>
#include <vector>

#include "plan/planner.h"

namespace plait {

// As `--order` takes it: a word for each pipeline rank.
std::vector<std::string> lines_of(const Schedule& order);

// Enough for `plait train` to arrive at the same plan.
std::vector<std::string> flags_of(const RunPlan& plan, const PlanRequest& request);

// As a shell takes them.
std::string all_flags(const RunPlan& plan);

// Without the flags that say "none" or "1", and the long lists.
std::string short_flags(const RunPlan& plan);

}  // namespace plait
