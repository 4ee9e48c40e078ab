#include "plan/rehearsal.h"

#include <utility>

#include "compile/compile.h"

namespace plait {
namespace {

// A round has a micro-batch for each pipeline rank. A pipeline is full after two. A lone rank's
// host and device find their rhythm after three, and the messages of interleaved stages after five.
int rounds_to_unroll(const Strategy& strategy) {
  if (strategy.mesh.pp == 1) return 4;
  return strategy.virtual_stages > 1 ? 6 : 3;
}

int rounds_left_out(const Strategy& strategy) {
  const int rounds = strategy.micro_batches / strategy.mesh.pp;
  const int kept = rounds_to_unroll(strategy);
  const bool keeps_every_micro_batch = strategy.schedule == ScheduleKind::gpipe;
  return rounds >= 2 * kept && !keeps_every_micro_batch && strategy.order.empty() ? rounds - kept
                                                                                  : 0;
}

Program without_rounds(Graph lowered, Strategy strategy, int rounds) {
  strategy.micro_batches -= rounds * strategy.mesh.pp;
  return schedule_program(std::move(lowered), strategy, make_schedule(strategy));
}

}  // namespace

Rehearsal rehearse(Graph lowered, const Strategy& strategy) {
  Rehearsal rehearsal{.more_rounds = rounds_left_out(strategy)};
  if (rehearsal.more_rounds > 0) {
    rehearsal.round_fewer = without_rounds(lowered, strategy, rehearsal.more_rounds + 1);
  }
  rehearsal.program = without_rounds(std::move(lowered), strategy, rehearsal.more_rounds);
  return rehearsal;
}

int rehearsed_micro_batches(const Strategy& strategy) {
  const int rounds = rounds_left_out(strategy);
  const int longer = strategy.micro_batches - (rounds * strategy.mesh.pp);
  return rounds > 0 ? (2 * longer) - strategy.mesh.pp : longer;
}

Simulation simulate(const Rehearsal& rehearsal, const Prices& prices) {
  Simulation whole = simulate(rehearsal.program, prices);
  if (!rehearsal.round_fewer) return whole;

  const Simulation fewer = simulate(*rehearsal.round_fewer, prices);
  whole.seconds += rehearsal.more_rounds * (whole.seconds - fewer.seconds);
  for (std::size_t i = 0; i < cause_count; ++i) {
    whole.causes.at(i) += rehearsal.more_rounds * (whole.causes.at(i) - fewer.causes.at(i));
  }
  return whole;
}

Footprint footprint_of(const Rehearsal& rehearsal, const Place& place,
                       const FootprintOptions& options) {
  Footprint whole = footprint_of(rehearsal.program, place, options);
  if (!rehearsal.round_fewer) return whole;

  // Later rounds may leave other gaps between the buffers.
  whole.gaps += whole.block() / 100;

  // A CPU rank's memory holds its instructions too.
  if (!options.on_gpu) {
    const Footprint fewer = footprint_of(*rehearsal.round_fewer, place, options);
    whole.process += rehearsal.more_rounds * (whole.process - fewer.process);
  }
  return whole;
}

}  // namespace plait
