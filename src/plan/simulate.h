// Replays a compiled program against the clock. Each pipeline rank has a host thread that issues
// instructions, a device, a link within its node, a link to the network, and a way to its store.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compile/program.h"
#include "plan/prices.h"

namespace plait {

struct Simulation {
  double seconds = 0;

  // The mean over the pipeline ranks. They add up to `seconds`.
  std::array<double, cause_count> causes{};

  [[nodiscard]] double spent_on(Cause cause) const {
    return causes.at(static_cast<std::size_t>(cause));
  }
};

// A stretch of a forecast timeline, in seconds from the start of the step.
struct ForecastSpan {
  enum class Kind : std::uint8_t { compute, transfer, wait };

  Kind kind = Kind::compute;
  Instruction instruction;
  double begin = 0;
  double end = 0;
};

using ForecastTimeline = std::vector<std::vector<ForecastSpan>>;  // by pipeline rank

// Fills `timeline` too, if there is one.
Simulation simulate(const Program& program, const Prices& prices,
                    ForecastTimeline* timeline = nullptr);

}  // namespace plait
