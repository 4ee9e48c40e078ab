// What waits for what in a pipeline, as the graph says and not the order of the stages. A task is
// one leg, or several where part of it is independent of another stage: then the two run at once.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace plait {

// Consecutive nodes of one phase of one stage, which every micro-batch repeats.
struct Leg {
  Phase phase = Phase::forward;
  int stage = 0;
  double cost = 1;
  std::vector<int> after;  // the legs that must have ended, for the same micro-batch

  std::vector<NodeId> nodes;
  std::vector<NodeId> sends;  // of what those write
};

// Each task has at least one leg, and its legs are in order. Without `weight_tasks`, the backward
// legs have the weight phase's nodes too.
std::vector<Leg> legs_of(const Graph& lowered, int stages, bool weight_tasks);

using TaskLegs = std::map<std::pair<Phase, int>, std::vector<int>>;  // by phase and stage

TaskLegs legs_by_task(const std::vector<Leg>& legs);

}  // namespace plait
