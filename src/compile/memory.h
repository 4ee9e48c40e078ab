// Places every buffer of one rank in one block of memory, before anything runs. A step therefore
// allocates nothing, and its peak is known.
#pragma once

#include <map>

#include "compile/program.h"

namespace plait {

struct MemoryPlan {
  struct Slot {
    Bytes offset = 0;
    Bytes size = 0;
  };

  std::map<BufferId, Slot> slots;
  Bytes state = 0;  // weights and optimizer state come first, and take this much
  Bytes total = 0;
};

MemoryPlan plan_memory(const Program& program, const Place& place);

}  // namespace plait
