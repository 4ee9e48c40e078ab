// A plan in the words of the command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/planner.h"

namespace plait {

// Enough for `plait train` to arrive at the same plan. How deep to offload follows from the budget.
std::vector<std::string> flags_of(const RunPlan& plan, std::optional<Bytes> memory);

// Without the flags that say "none" or "1".
std::string short_flags(const RunPlan& plan);

}  // namespace plait
