// Between a job and the planner.
#pragma once

#include "plan/planner.h"
#include "train/compiled_job.h"

namespace plait {

// Refuses a job whose `devices` are not the cluster's.
void require_devices_of(const Cluster& cluster, const Job& job);

// Gives a job that is to run the devices of its `cluster`, if it has one.
void take_cluster(Job& job);

// For a job with `seq` and `precision` resolved.
PlanRequest request_of(const Job& job, const Workload& work, Cluster cluster);

// Resolves every layout and memory setting that `job` leaves open, and compiles it. Refuses a job
// that cannot fit, with where the bytes go and what would fit. Without a `cluster` in the job, it
// is for `host`, or else for this machine as `plait doctor` measures it.
CompiledJob plan_and_compile(Job& job, const Workload& work,
                             const std::optional<Cluster>& host = {});

// Of flags of the user's own that gain nothing on the plan's mesh.
void warn_of_idle_layout(const Job& job, const Mesh& mesh);

// The same settings, from a plan.
void adopt(Job& job, const RunPlan& plan);

}  // namespace plait
