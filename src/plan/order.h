// Searches for the order of a pipeline's tasks, by playing greedy rules against their real costs.
#pragma once

#include <vector>

#include "compile/schedule.h"
#include "plan/prices.h"

namespace plait {

// The quickest order found for each of a few limits on the micro-batches that a rank holds, from
// the most generous. `prices` are those of the nodes of `lowered`.
std::vector<Schedule> search_orders(const Graph& lowered, const Prices& prices,
                                    const Strategy& strategy);

}  // namespace plait
