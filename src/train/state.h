// A run's weights and optimizer state: where they start from, and how a rank gets at its share.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/checkpoint.h"
#include "runtime/executor.h"
#include "train/preflight.h"

namespace plait {

// A rank's share of all that a checkpoint holds. The functions are as the Executor's.
struct StateAccess {
  using Visit =
      std::function<void(std::string_view slot, const std::function<void(const Slice&)>&)>;

  std::vector<std::string> slots;  // the same on all ranks, though a rank may have no part in one
  Visit load;
  Visit store;
  std::function<void(std::function<void()>)> lend;
};

StateAccess state_of(Executor& executor);

// Where a run starts: after a checkpoint, or at step 0.
struct Start {
  std::optional<Path> checkpoint;
  Manifest manifest;

  // The checkpoints after that one, and what is wrong with each.
  std::vector<std::pair<Path, std::string>> damaged;
};

// The last checkpoint that is sound, found by reading all of it. Refuses if all are damaged.
Start find_sound_start(const PreparedRun& run);

// Renames the damaged checkpoints, and says so.
void set_aside_damaged(const Start& start);

// The last checkpoint, for the ranks, once those two have run.
Start find_start(const PreparedRun& run);

// From the checkpoint, else the pretrained weights, else the seed. Frozen weights are in no
// checkpoint.
void load_state(const StateAccess& state, const PreparedRun& run, const Start& start);

}  // namespace plait
