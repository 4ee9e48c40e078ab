// Where to cut a model's blocks into stages.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace plait {

// The number of blocks in each stage, for about equal costs. As far as the stages suffice, one
// begins at each of the blocks in `branches`.
std::vector<int> balance_blocks(const Graph& graph, int stages, std::vector<int> branches = {});

// The blocks that can begin while the one before them still runs, such as a second tower's first.
std::vector<int> branch_starts(const Graph& model);

}  // namespace plait
