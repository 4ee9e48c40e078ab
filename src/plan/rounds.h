// What local SGD and DiLoCo add to an island's own steps.
#pragma once

#include "plan/planner.h"

namespace plait {

struct SyncBytes {
  double state = 0;    // in host memory, or on a disk
  double buffers = 0;  // on the device
};

// A guess for a layout that is not yet compiled. `elements` are the trained ones that a rank
// answers for.
SyncBytes sync_bytes(const Sync& sync, double elements, bool is_evaluated = false);

// Adds the mean step's part of the rounds to `plan.step`.
void add_rounds(RunPlan& plan, const PlanRequest& request, double elements);

}  // namespace plait
