// Finds the rank that holds the others up.
#pragma once

#include <optional>
#include <string>

#include "report/lanes.h"

namespace plait::report {

struct Straggler {
  int rank = 0;
  std::string host;         // empty if the trace does not say
  double seconds = 0;       // of compute
  double peer_seconds = 0;  // the median over the other ranks of its stage
};

// Only ranks of one stage are compared, since only they run the same instructions. Of several
// stragglers, this is the one that loses the most time.
std::optional<Straggler> find_straggler(const Trace& trace, const Mesh& mesh);

}  // namespace plait::report
