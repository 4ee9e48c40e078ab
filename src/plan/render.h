// The planner's answers, for people and for scripts.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "plan/planner.h"

namespace plait {

// The ranked plans, the best one's memory by kind, and the command that runs it. `command` is that
// command without the plan's flags, such as "plait train --model gpt2 --batch 8".
std::string plan_table(const PlanAnswer& answer, std::string_view command);

// For an answer in which no plan fits: what would, and where the bytes go.
std::string refusal_table(const PlanAnswer& answer);

// Each cluster's best plan, in a column.
std::string cluster_table(std::span<const PlanAnswer> answers);

// One line that says which plan and why, or else that none fits and what to change.
std::string which_and_why(const PlanAnswer& answer);

// `{"plans": [{"flags": […], "step_seconds": 1.5, "peak_bytes": […], "fits": true, …}, …]}`, best
// first over all the clusters.
std::string plans_json(std::span<const PlanAnswer> answers);

}  // namespace plait
