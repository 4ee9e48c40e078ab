// All that a rank holds on its device at its peak: its planned block, what kernels borrow beside
// it, and the process itself. Loading, saving and export need less than a step.
#pragma once

#include "base/sync.h"
#include "compile/program.h"
#include "compile/settings.h"

namespace plait {

// Over all ranks. A longer trace keeps its longest events.
constexpr std::int64_t most_traced_events = 50'000;

struct Footprint {
  // The planned block, when it is fullest. These are exact.
  Bytes weights = 0;
  Bytes gradients = 0;
  Bytes optimizer = 0;
  Bytes activations = 0;
  Bytes gaps = 0;  // between buffers

  // Estimates.
  Bytes scratch = 0;      // the kernels' temporaries
  Bytes buffers = 0;      // staging, evaluation, rounds, and a CPU's rows and host offload
  Bytes process = 0;      // code, libraries and the transport, or a GPU's context
  Bytes other_ranks = 0;  // that are threads on the same device; `footprint_of` knows of none

  Bytes offloaded = 0;  // in host memory or on disk, and so no part of the total

  [[nodiscard]] Bytes block() const { return weights + gradients + optimizer + activations + gaps; }
  [[nodiscard]] Bytes total() const { return block() + scratch + buffers + process + other_ranks; }
};

struct FootprintOptions {
  bool on_gpu = false;
  int threads = 1;
  OffloadTarget offload_target = OffloadTarget::host;
  Bytes data_bytes = 0;  // the index of the data's rows, which each process holds on the host
  Bytes step_bytes = 0;  // a step's rows, of which each rank holds its replica's on the host
  Sync sync;             // its islands are copies of the program's mesh
  bool is_evaluated = false;
  const Program* scoring = nullptr;  // that evaluates, once it is compiled
  bool adds_scoring_late = false;    // when the block is there already
};

Footprint footprint_of(const Program& program, const Place& place, const FootprintOptions& options);

}  // namespace plait
