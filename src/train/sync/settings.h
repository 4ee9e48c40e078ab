// What a job's --sync settings mean.
#pragma once

#include <string>

#include "base/sync.h"
#include "train/job.h"

namespace plait {

// Before the devices are resolved. Fills in the settings that the job's method uses, clears them
// all for `--sync step`, and refuses one that would have no effect.
void resolve_sync(Job& job);

// The rest are for a job that went through that.
Sync sync_of(const Job& job);

// In words, if there are islands.
std::string describe_sync(const Job& job);

}  // namespace plait
