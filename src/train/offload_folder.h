// The disk that a job offloads to.
#pragma once

#include <optional>
#include <vector>

#include "compile/footprint.h"
#include "io/file.h"
#include "train/job.h"

namespace plait {

// Where a resolved job keeps its offload files, if it has any.
std::optional<Path> offload_folder(const Job& job);

// Refuses an offload folder that cannot be written, or that has no room for the ranks that use it.
// Returns how much of that they take from the disk of `--out`.
Bytes require_offload_space(const Job& job, const std::vector<Footprint>& footprints);

}  // namespace plait
