#include "train/planning.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "plan/choices.h"
#include "plan/flags.h"
#include "plan/render.h"
#include "train/adapter.h"
#include "train/batch_statistics.h"
#include "train/doctor/host.h"
#include "train/placement.h"
#include "train/sync/settings.h"

namespace plait {
namespace {

std::optional<int> narrowed(std::optional<std::int64_t> count) {
  return count ? std::optional(static_cast<int>(*count)) : std::nullopt;
}

Schedule parse_order(const std::vector<std::string>& lines) {
  try {
    return parse_schedule(join(lines, "\n"));
  } catch (const InputError& error) {
    refuse("--order, {}", error.what());
  }
}

FixedFlags fixed_flags(const Job& job) {
  FixedFlags fixed{.dp = narrowed(job.dp),
                   .tp = narrowed(job.tp),
                   .cp = narrowed(job.cp),
                   .pp = narrowed(job.pp),
                   .sequence_parallel = job.sequence_parallel,
                   .micro_batch = job.micro_batch,
                   .replica_rows = job.replica_rows,
                   .tp_shares = {job.tp_shares.begin(), job.tp_shares.end()},
                   .zero_shares = {job.zero_shares.begin(), job.zero_shares.end()},
                   .search_order = job.schedule == ScheduleName::automatic && job.order.empty(),
                   .virtual_stages = narrowed(job.virtual_stages),
                   .servers = narrowed(job.servers).value_or(0),
                   .zero = narrowed(job.zero),
                   .shard_group = narrowed(job.shard_group),
                   .recompute = job.recompute,
                   .recompute_layers = narrowed(job.recompute_layers),
                   .tiles = narrowed(job.tile)};
  if (job.schedule && job.schedule != ScheduleName::automatic)
    fixed.schedule = static_cast<ScheduleKind>(*job.schedule);
  if (!job.stage_layers.empty())
    fixed.stage_layers.emplace(job.stage_layers.begin(), job.stage_layers.end());
  if (fixed.dp) *fixed.dp /= sync_of(job).islands;

  // A list has a number for each rank along its axis.
  if (!fixed.dp && !job.replica_rows.empty()) fixed.dp = job.replica_rows.size();
  if (!fixed.tp && !job.tp_shares.empty()) fixed.tp = job.tp_shares.size();
  if (!fixed.dp && !job.shard_group && !job.zero_shares.empty()) fixed.dp = job.zero_shares.size();
  if (!job.order.empty()) {
    const Schedule& order = fixed.order = parse_order(job.order);
    if (order.empty() || order[0].empty())
      refuse("--order has no tasks; give some such as 'F0 B0' for each pipeline rank");
    const int ranks = static_cast<int>(order.size());
    fixed.pp = fixed.pp.value_or(ranks);
    fixed.virtual_stages = fixed.virtual_stages.value_or(
        (std::ranges::max(order[0], {}, &StageTask::stage).stage / ranks) + 1);
  }
  if (job.gather) fixed.keeps_gathers = job.gather == Gather::step;

  if (job.offload == OffloadTo::none || job.offload_depth) fixed.offload = offload_of(job);
  if (job.offload > OffloadTo::none) fixed.offload_target = offload_target_of(job);
  return fixed;
}

Cluster cluster_under(const Job& job, const std::optional<Cluster>& host) {
  if (job.cluster.empty()) return host ? *host : local_cluster(job);
  Cluster cluster = find_cluster(job.cluster.front());
  if (is_cpu(cluster) != (job.device == DeviceKind::cpu)) {
    refuse(
        "--cluster {} describes another kind of device than this job runs on; use it with `plait "
        "plan`",
        cluster.name);
  }
  return cluster;
}

bool is_started_by_plait() {
  const std::optional<LaunchedRank> launched = launched_rank();
  return launched && launched->launcher == Launcher::plait;
}

}  // namespace

void require_devices_of(const Cluster& cluster, const Job& job) {
  if (job.devices && job.devices != device_count(cluster)) {
    refuse("--devices is {}, but {} has {}; leave it out, or the flag or the key `cluster`",
           *job.devices, cluster.name, device_count(cluster));
  }
}

void take_cluster(Job& job) {
  if (job.cluster.empty()) return;
  if (job.cluster.size() > 1) refuse("a run has one --cluster; compare several with `plait plan`");

  const Cluster cluster = find_cluster(job.cluster.front());
  require_devices_of(cluster, job);
  job.devices = device_count(cluster);
}

PlanRequest request_of(const Job& job, const Workload& work, Cluster cluster) {
  const FixedFlags fixed = keeping_statistics(fixed_flags(job), job, work, cluster);
  return {.job = {.config = work.config,
                  .writer = work.writer,
                  .batch = work.rows,
                  .seq = *job.seq,
                  .precision = *job.precision,
                  .dropout = job.dropout,
                  .lora = lora_of(job),
                  .training = training_of(job),
                  .optimizer = optimizer_of(job),
                  .sync = sync_of(job),
                  .steps = job.steps,
                  .data_bytes = work.data_bytes,
                  .step_bytes = work.rows * work.row_bytes,
                  .is_evaluated = work.is_evaluated},
          .cluster = std::move(cluster),
          .memory = job.memory,
          .fixed = fixed,
          .threads = static_cast<int>(job.threads.value_or(1)),
          .sharing_ranks = job.transport ? ranks_sharing_memory(job) : 1};
}

void warn_of_idle_layout(const Job& job, const Mesh& mesh) {
  for (const auto& [name, axis] : idle_flags(fixed_flags(job), mesh)) {
    const bool is_used_by_cp = name == "reduce" && mesh.cp > 1;
    const bool is_usual = name == "schedule" && job.schedule == ScheduleName::one_f_one_b;
    if (is_used_by_cp || is_usual || std::ranges::count(job.planned, name) > 0) continue;
    warn("--{0} gains nothing with --{1} 1{2}; leave it out, or raise --{1}", name, name_of(axis),
         job.islands > 1 ? " in each island" : "");
  }
}

void adopt(Job& job, const RunPlan& plan) {
  const Strategy& strategy = plan.strategy;
  job.dp = strategy.mesh.dp * sync_of(job).islands;
  job.tp = strategy.mesh.tp;
  job.cp = strategy.mesh.cp;
  job.pp = strategy.mesh.pp;
  job.sequence_parallel = strategy.sequence_parallel;
  if (!job.micro_batch) job.micro_batch = plan.micro_batch;
  if (job.replica_rows.empty()) job.replica_rows = plan.replica_rows;
  job.tp_shares.assign(strategy.mesh.tp_shares.begin(), strategy.mesh.tp_shares.end());
  job.zero_shares.assign(strategy.mesh.zero_shares.begin(), strategy.mesh.zero_shares.end());

  if (!job.schedule) job.schedule = static_cast<ScheduleName>(strategy.schedule);
  if (job.schedule == ScheduleName::automatic && job.order.empty()) {
    job.order = lines_of(plan.order.empty() ? make_schedule(strategy) : plan.order);
  }
  job.virtual_stages = strategy.virtual_stages;
  job.stage_layers.assign(strategy.stage_layers.begin(), strategy.stage_layers.end());

  if (!job.zero) job.zero = strategy.zero;
  if (job.zero > 1) job.gather = strategy.zero == 1 ? Gather::step : Gather::micro_batch;
  if (strategy.shard_group > 0) job.shard_group = strategy.shard_group;
  job.recompute = strategy.recompute;
  if (strategy.recompute_layers > 0) job.recompute_layers = strategy.recompute_layers;
  job.tile = strategy.tiles;

  if (strategy.offload == Offload::none) {
    job.offload = OffloadTo::none;
  } else {
    job.offload = strategy.offload_target == OffloadTarget::host ? OffloadTo::cpu : OffloadTo::nvme;
    job.offload_depth = static_cast<OffloadDepth>(static_cast<int>(strategy.offload) - 1);
  }
}

CompiledJob plan_and_compile(Job& job, const Workload& work, const std::optional<Cluster>& host) {
  if (is_started_by_plait()) return compile_job(job, work);  // from the launcher's resolved job

  Forecast forecast{.request = request_of(job, work, cluster_under(job, host))};
  forecast.request.finalists = 4;
  while (true) {
    forecast.answer = find_plans(forecast.request);
    if (!forecast.plan().fits) refuse("{}", refusal_table(forecast.answer));

    Job planned = job;
    adopt(planned, forecast.plan());
    resolve_device_count(planned, std::nullopt);  // a list of shares may have fixed a degree
    CompiledJob compiled = compile_job(planned, work);

    // The planner compiles only the first micro-batches, so it may be a little short.
    const Bytes peak = std::ranges::max(compiled.peaks);
    if (job.memory && peak > job.memory) {
      forecast.request.memory = std::min(forecast.plan().fullest.total() - 1,
                                         *forecast.request.memory - (peak - *job.memory));
      continue;
    }
    job = std::move(planned);
    compiled.forecast = std::move(forecast);
    return compiled;
  }
}

}  // namespace plait
