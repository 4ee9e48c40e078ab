// Batch norm makes the result depend on which rows are normalized together, so for a model that has
// it the planner may not choose those.
#pragma once

#include <string>

#include "train/compiled_job.h"

namespace plait {

inline Training training_of(const Job& job) {
  return {.frozen = job.freeze, .sync_batch_norm = job.sync_batch_norm};
}

// Fixes what the user has left open: a replica takes its rows in one micro-batch. Unless the
// statistics then cover the whole batch, the devices that the other degrees leave are replicas with
// equal rows, as under DDP.
FixedFlags keeping_statistics(FixedFlags fixed, const Job& job, const Workload& work,
                              const Cluster& cluster);

// Which rows share their statistics, and what that means for other layouts.
std::string describe_statistics(const Job& job, const Strategy& strategy);

}  // namespace plait
