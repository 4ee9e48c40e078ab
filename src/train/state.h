// Moves the weights and the optimizer's state between the ranks and the disk.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/checkpoint.h"
#include "runtime/executor.h"
#include "train/preflight.h"

namespace plait {

// What a checkpoint holds for each parameter.
std::vector<std::string> slots_of(OptimizerKind optimizer);

// Where a run starts: after its last checkpoint, or at step 0.
struct Start {
  std::optional<Path> checkpoint;
  Manifest manifest;
};

Start find_start(const PreparedRun& run);

// From the checkpoint, else the pretrained weights, else the seed. Frozen weights are in no
// checkpoint.
void load_state(Executor& executor, const PreparedRun& run, const Start& start);

// Into a new folder within `checkpoints`. All ranks call this together. The checkpoint appears only
// if each has written its part, and only if every value is finite: otherwise all return false.
[[nodiscard]] bool save_state(Executor& executor, Transport& transport, const PreparedRun& run,
                              const Manifest& manifest, const Path& checkpoints);

}  // namespace plait
