// The checkpoint with the lowest evaluation loss. It has a folder to itself, where `best.json` says
// which step that is. Rank 0 alone calls these.
#pragma once

#include <cstdint>

#include "io/file.h"

namespace plait {

bool is_best_so_far(const Path& folder, double loss);

// Before the checkpoint of `step` is written. A resumed run may come to a step again.
void clear_way_for_best(const Path& folder, std::int64_t step);

// After it is written. Deletes the one before.
void record_best(const Path& folder, std::int64_t step, double loss);

}  // namespace plait
