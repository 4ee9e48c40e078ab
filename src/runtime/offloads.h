// Turns one rank's `fetch`, `stash` and `settle` instructions, and its updates on the host, into
// work for its offload lane.
#pragma once

#include <map>

#include "runtime/arena.h"
#include "runtime/offload_lane.h"

namespace plait {

class Offloads {
 public:
  // `lane` may be null if nothing is offloaded.
  Offloads(const Graph& graph, Arena& arena, OffloadLane* lane)
      : graph_(graph), arena_(arena), lane_(lane) {}

  void fetch(BufferId buffer);
  void stash(BufferId buffer);
  void settle(BufferId buffer);
  void update(const Node& node);

 private:
  const Graph& graph_;
  Arena& arena_;
  OffloadLane* lane_;
  std::map<BufferId, Wait> in_flight_;
};

}  // namespace plait
