// Closed forms for a candidate's time and memory. They only decide which candidates are worth
// compiling: every figure that the planner reports comes from the simulator.
#pragma once

#include <vector>

#include "plan/planner.h"
#include "plan/profile.h"
#include "plan/seating.h"

namespace plait {

// A strategy with what the closed forms need to know of it.
struct Sketch {
  const PlanRequest& request;
  const Seating& seating;
  const Strategy& strategy;
  const ModelProfile& profile;
  const std::vector<int>& stage_layers;
  double fixed_bytes = 0;  // of the process and its transport
};

// Each layer in turn goes to the stage that then has the least work.
std::vector<int> balance_layers(const Seating& seating, const ModelProfile& profile, int layers,
                                int stages);

double estimate_seconds(const Sketch& sketch);

// The most that a pipeline rank needs of its budget or of its part of the host's store. Above 1 it
// does not fit.
double estimate_fullness(const Sketch& sketch, int rank);
double estimate_fullness(const Sketch& sketch);

// What a node's ranks may offload in all. 0 if that is unknown.
Bytes store_size(const Machine& machine, OffloadTarget target);

// The larger of the two, or their product if both overflow.
double joint_fullness(double device, double store);

}  // namespace plait
