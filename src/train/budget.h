// Keeps a job within the memory of its ranks, and within the disk that it offloads to.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/file.h"
#include "train/compiled_job.h"

namespace plait {

// Resolves the layout settings that `job` leaves open, so that it fits `--memory` or else its
// devices. Refuses a job that cannot fit `--memory`, with where the bytes go and what would fit.
CompiledJob fit_job(Job& job, std::string_view config, std::int64_t rows);

// Where a resolved job keeps its offload files, if it has any.
std::optional<Path> offload_folder(const Job& job);

// Refuses an offload folder that cannot be written, or that has no room for this host's ranks.
// Returns how much of that they take from the disk of `--out`.
Bytes require_offload_space(const Job& job, const std::vector<Footprint>& footprints);

}  // namespace plait
