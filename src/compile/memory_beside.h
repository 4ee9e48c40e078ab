// The memory of a program that takes turns with another, its host, and reads the host's weights.
#pragma once

#include "compile/memory.h"

namespace plait {

// Its other buffers take the place of the host's, and may reach further. Refuses a program that
// reads a weight which the host lacks, or holds otherwise.
MemoryPlan plan_memory_beside(const Program& program, const Place& place, const Program& host,
                              const MemoryPlan& host_plan);

// For a block that is there already, and cannot grow: buffers that pass its end go to an annex.
// The offload store has no annex, so a plan that needs more of that is refused.
MemoryPlan within(MemoryPlan plan, const MemoryPlan& host_plan);

}  // namespace plait
