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

// Refuses an offload folder that cannot be written, or that has no room for this host's ranks.
// Returns how much the ranks of all hosts take from the disk of `--out`, which they share.
Bytes require_offload_space(const Job& job, const std::vector<Footprint>& footprints);

}  // namespace plait
