// Once a pipeline is full, each further round of micro-batches takes as long as the last and needs
// no more memory. So two short programs stand for a long one, at a fraction of the cost of
// compiling it.
#pragma once

#include <optional>

#include "compile/footprint.h"
#include "compile/program.h"
#include "compile/settings.h"
#include "plan/simulate.h"

namespace plait {

struct Rehearsal {
  Program program;
  std::optional<Program> round_fewer;  // if `program` is not the whole step
  int more_rounds = 0;                 // that the whole step has
};

Rehearsal rehearse(Graph lowered, const Strategy& strategy);

// How many micro-batches `rehearse` unrolls in all.
int rehearsed_micro_batches(const Strategy& strategy);

Simulation simulate(const Rehearsal& rehearsal, const Prices& prices);

Footprint footprint_of(const Rehearsal& rehearsal, const Place& place,
                       const FootprintOptions& options);

}  // namespace plait
