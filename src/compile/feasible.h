// Whether a model can take a strategy, decided from its shapes alone.
#pragma once

#include "compile/settings.h"
#include "graph/graph.h"

namespace plait {

// Refuses an impossible strategy, and names the nearest layouts on as many ranks that work.
void require_feasible(const Graph& model, const Strategy& strategy);

}  // namespace plait
