// What a checkpoint holds for each trained parameter. With islands, `weight` is the mean of theirs:
// the model to use, which a resumed run does not read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/job.h"
#include "train/sync/outer_state.h"

namespace plait {

struct CheckpointSlot {
  std::string name;
  std::optional<int> island;  // none if it is the same in all

  // Where a rank has it: in an outer array, or in this slot of the executor. The mean is nowhere.
  std::optional<Outer> array;
  std::string inner;

  [[nodiscard]] bool is_mean() const { return !array && inner.empty(); }
};

std::vector<CheckpointSlot> checkpoint_slots(const Job& job);
std::vector<std::string> slot_names(const Job& job);

}  // namespace plait
