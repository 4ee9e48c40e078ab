// The planner's front door: from a job and a cluster to the ways of running it, best first. The
// same request always gets the same answer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/sync.h"
#include "compile/footprint.h"
#include "compile/schedule.h"
#include "compile/settings.h"
#include "models/lora.h"
#include "models/writer.h"
#include "plan/cluster.h"
#include "plan/simulate.h"

namespace plait {

// What decides the result of training. The planner changes none of it.
struct JobFacts {
  std::string config;  // the text of the model's config.json
  ModelWriter writer;  // or else the model itself
  std::int64_t batch = 8;
  std::int64_t seq = 1024;
  DType precision = DType::fp32;
  std::optional<double> dropout;
  std::optional<Lora> lora;
  Training training;
  Optimizer optimizer;
  Sync sync;
  std::optional<std::int64_t> steps;
  Bytes data_bytes = 0;  // that each process holds of the data
  Bytes step_bytes = 0;  // that the replicas together hold of a step's rows
  bool is_evaluated = false;

  [[nodiscard]] std::int64_t island_rows() const { return divide_up(batch, sync.islands); }
};

// The flags that the user has given. The planner chooses the others.
struct FixedFlags {
  std::optional<int> dp;  // of one island
  std::optional<int> tp;
  std::optional<int> cp;
  std::optional<int> pp;
  std::optional<bool> sequence_parallel;
  std::optional<std::int64_t> micro_batch;
  std::vector<std::int64_t> replica_rows;  // these three are proportions
  std::vector<int> tp_shares;
  std::vector<int> zero_shares;

  std::optional<ScheduleKind> schedule;
  bool search_order = false;  // `--schedule auto`: try orders that have no name, too
  Schedule order;
  std::optional<int> virtual_stages;
  std::optional<std::vector<int>> stage_layers;

  int servers = 0;  // parameter servers, which the planner never chooses
  std::optional<int> zero;
  std::optional<int> shard_group;
  std::optional<bool> keeps_gathers;  // ZeRO 2 and 3 communicate once a step, and so act as stage 1
  std::optional<Recompute> recompute;
  std::optional<int> recompute_layers;
  std::optional<int> tiles;

  // With a target, at least the optimizer's state goes there. With neither of these, a GPU may
  // offload to its host, and nothing goes to a disk.
  std::optional<Offload> offload;
  std::optional<OffloadTarget> offload_target;
};

struct PlanRequest {
  JobFacts job;
  Cluster cluster;
  std::optional<Bytes> memory;  // the budget of each rank, if it is not to use its whole device
  FixedFlags fixed;
  int threads = 1;        // of each CPU rank
  int sharing_ranks = 1;  // that are threads in one memory, and so have one budget
  int finalists = 8;      // the most candidates that fit to compile and simulate
};

struct RunPlan {
  Strategy strategy;  // of one island
  std::int64_t micro_batch = 1;
  Schedule order;  // if not empty, it replaces `make_schedule(strategy)`

  // Each replica's rows of a whole batch, which are its weight. Empty if the replicas are alike.
  // `strategy.micro_batches` suffices for the most.
  std::vector<std::int64_t> replica_rows;

  std::vector<std::string> flags;  // for `plait train`, a word each

  Simulation step;
  double tokens_per_second = 0;
  double share_of_peak = 0;  // the model's FLOPs, without recomputation, over the matmul rates
  std::optional<double> total_seconds;
  std::optional<double> cost;
  std::string limit;  // what holds it back, in a few words

  std::vector<Bytes> peak_bytes;  // by rank
  int fullest_rank = 0;           // the one with the least room
  Footprint fullest;
  Bytes budget = 0;   // of that rank
  bool fits = false;  // on every device, and in the hosts' memory and disks
};

struct PlanAnswer {
  std::string cluster;
  int devices = 0;  // the cluster's, of which given degrees may use only some
  DType precision = DType::fp32;

  // Those that fit, from the fastest. If none does, there is just the one that comes nearest.
  std::vector<RunPlan> plans;
  std::int64_t candidates = 0;  // that were ranked
  std::string advice;           // if none fits, the smallest change with which one does

  // If the links are the limit, what one node or fewer synchronizations would gain. No plan has
  // either unasked.
  std::string suggestion;
};

// Refuses flags that contradict each other, the model or the cluster.
PlanAnswer find_plans(const PlanRequest& request);

// The forecast of each pipeline rank's step. `program` is the plan's, compiled in full.
ForecastTimeline forecast_timeline(const PlanRequest& request, const RunPlan& plan,
                                   const Program& program);

}  // namespace plait
