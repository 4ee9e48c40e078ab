// Where a job runs: its devices, its mesh and the size of its micro-batches.
#pragma once

#include <cstdint>
#include <optional>

#include "compile/settings.h"
#include "train/job.h"

namespace plait {

// Fills in `devices`, the degrees, `schedule` and `virtual_stages`. `launched` is the number of
// ranks that an outside launcher started. Refuses a mesh that does not fit the devices, naming some
// that do.
void resolve_mesh(Job& job, std::optional<int> launched);

// Fills in `zero` and `recompute`, and refuses a setting that would have no effect.
void resolve_memory_settings(Job& job);

// Fills in `device`, `transport`, `threads` and `precision` from what this host has.
void resolve_devices(Job& job, const LaunchedRank& place);

// What a rank of a job with resolved devices can have at most, in the terms of `--memory`.
Bytes memory_of_a_rank(const Job& job);

// For a job whose mesh, device and `seq` are resolved.
std::int64_t default_micro_batch(const Job& job);

// For a resolved job whose largest step has `rows` rows.
Strategy strategy_of(const Job& job, std::int64_t rows);

}  // namespace plait
