// The compiler's front door: from a model, written for one device, to a verified program.
#pragma once

#include <cstdint>

#include "compile/program.h"
#include "compile/schedule.h"
#include "compile/settings.h"

namespace plait {

// The sizes of `batch` and of the lengths in `model` are the most that a micro-batch may have, over
// all replicas. Refuses a strategy that the model cannot take, and names some that it can.
Program compile(const Graph& model, const Optimizer& optimizer, const Strategy& strategy);

// The same for a model that is only run: to score its labels, or for a step of generation. Its
// state is laid out as training lays it out under the same strategy and stages. inference.h has the
// results.
Program compile_scoring(const Graph& model, const Strategy& strategy);
Program compile_generation(const Graph& model, const Strategy& strategy, std::int64_t length);

// The two halves of `compile`, which leave out the verifier. The first does not depend on the
// schedule, the number of micro-batches or the offload, so a search over those repeats only the
// second.
Graph lower(const Graph& model, const Optimizer& optimizer, const Strategy& strategy);
Program schedule_program(Graph lowered, const Strategy& strategy, const Schedule& schedule);

// Every length, in the model and in each micro-batch, must be a multiple of this, so that each rank
// has a share of it.
std::int64_t length_multiple(const Strategy& strategy);

}  // namespace plait
