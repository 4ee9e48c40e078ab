// What training in islands adds to a rank's memory.
#pragma once

#include "base/sync.h"
#include "compile/footprint.h"

namespace plait {

void add_sync_memory(Footprint& footprint, const Sync& sync, bool is_evaluated,
                     const Program& program, const Place& place, const FootprintOptions& options);

}  // namespace plait
