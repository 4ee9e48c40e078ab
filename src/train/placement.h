// Where a job runs: its devices, and what its layout settings mean.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compile/settings.h"
#include "train/data/dataset.h"
#include "train/job.h"

namespace plait {

DeviceKind default_device();

// Those that this process may run on, or fewer if its container has a quota.
int usable_cores();

// Fills in `devices`. An outside launcher may have `launched` some, and otherwise those that were
// `found` are used. Refuses degrees that do not fit the devices, naming some that do.
void resolve_device_count(Job& job, std::optional<int> launched, int found = 1);

// That, and `device`, `transport`, `threads` and `precision`, from what this host has.
void resolve_devices(Job& job);

// Refuses a memory setting that would have no effect.
void check_memory_settings(Job& job);

// The rest are for a job whose devices are resolved.
int ranks_on_host(const Job& job);

// How many ranks one device's memory holds, and one figure of `peak_bytes` counts.
int ranks_sharing_memory(const Job& job);

// `arguments` start another process as a rank of the same job.
LaunchOptions launch_options(const Job& job, std::vector<std::string> arguments);

// For the test of the links.
Timeout link_deadline(const Job& job);

// Without the planner: replicas take the devices that remain, and nothing else is chosen.
void resolve_plain_layout(Job& job);
std::int64_t default_micro_batch(const Job& job);

Offload offload_of(const Job& job);
OffloadTarget offload_target_of(const Job& job);

// The rest are for a job whose layout is resolved too, and whose largest step has `rows` rows.
// The strategy is that of one island, and `rank` counts through them all.
std::int64_t island_replicas(const Job& job);
std::int64_t most_replica_rows(const Job& job, std::int64_t rows);
Strategy strategy_of(const Job& job, std::int64_t rows);
ReplicaShare share_of_rank(const Job& job, const Strategy& strategy, int rank);

}  // namespace plait
