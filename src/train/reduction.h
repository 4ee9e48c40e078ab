// The settings that say how replicas sum their gradients.
#pragma once

#include "train/job.h"

namespace plait {

// Afterwards `servers` is set exactly if there are parameter servers, and then ZeRO is off.
void resolve_reduction(Job& job);

}  // namespace plait
