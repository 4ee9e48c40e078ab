// The planner's figures, as tables.
#pragma once

#include "plan/planner.h"
#include "report/html.h"

namespace plait::report {

// One cluster's plans, best first, and what to change if none fits.
Html ranking_table(const PlanAnswer& answer);

// What a forecast step's time goes to, the most first.
Html causes_table(const Simulation& step);

}  // namespace plait::report
