// Places every buffer of one rank in one block of memory, before anything runs. A step therefore
// allocates nothing, and its peak is known.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "compile/contents.h"
#include "compile/program.h"

namespace plait {

// Direct disk I/O moves whole pages.
constexpr Bytes home_alignment = 4096;

// Offloaded buffers pass through this much pinned memory.
constexpr Bytes offload_staging_bytes = Bytes{16} << 20;

struct MemoryPlan {
  struct Slot {
    Bytes offset = 0;
    Bytes size = 0;
  };

  std::map<BufferId, std::vector<Slot>> slots;  // one for each of its stays on the device
  Bytes state = 0;  // weights and optimizer state come first, and take this much
  Bytes total = 0;
  Bytes annex = 0;  // a block for the offsets from `total` on; only a plan beside another has one
  std::array<Bytes, 4> fullest{};  // by Content, when the most is in use

  std::map<BufferId, Slot> homes;  // of offloaded buffers, in a second block
  Bytes offloaded_state = 0;
  Bytes offloaded = 0;  // the size of that
};

MemoryPlan plan_memory(const Program& program, const Place& place);

}  // namespace plait
