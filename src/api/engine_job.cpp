#include "api/engine_job.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "plan/render.h"
#include "train/doctor/host.h"
#include "train/placement.h"
#include "train/planning.h"
#include "train/reduction.h"
#include "train/settings.h"

namespace plait {
namespace {

bool is_for_engines(const Setting& setting) {
  constexpr std::array names = {"batch",   "seq",       "seed",           "optimizer", "lr",
                                "betas",   "eps",       "weight-decay",   "clip",      "moments",
                                "dropout", "precision", "device",         "devices",   "threads",
                                "lazy",    "cluster",   "sync-batch-norm"};
  return setting.is_layout || std::ranges::count(names, setting.name) > 0;
}

Job checked(Job job) {
  if (job.lr_schedule == RateSchedule::constant) job.lr_schedule = Job().lr_schedule;  // as it is
  for (const Setting& setting : settings()) {
    const Words words = setting.print(job);
    if (words == setting.print(Job{})) continue;
    if (!is_for_engines(setting)) {
      refuse("'{}' is a setting of `plait train` that an engine does not have; leave it out",
             setting.name);
    }
    assign(job, setting, words, setting.name);
  }
  if (!job.seq) refuse("the job has no 'seq'; give the most tokens that a row may have");
  if (job.cluster.size() > 1) refuse("'cluster' has {} names; give one", job.cluster.size());
  resolve_reduction(job);
  check_memory_settings(job);
  if (job.offload == OffloadTo::nvme && !job.offload_dir) job.offload_dir = ".";

  // These two need lengths of a certain multiple, and only the caller knows how to pad.
  job.cp = job.cp.value_or(1);
  job.sequence_parallel = job.sequence_parallel.value_or(false);
  return job;
}

}  // namespace

std::shared_ptr<const Job> job_from(const SettingWords& settings) {
  auto job = std::make_shared<Job>();
  for (const auto& [name, words] : settings) {
    assign(*job, find_setting(name, "setting", ""), words, name);
  }
  return job;
}

SettingWords layout_of(const Job& job) {
  SettingWords layout;
  for (const Setting& setting : settings()) {
    const Words words = setting.print(job);
    if (setting.is_layout && !words.empty()) layout[setting.name] = words;
  }
  return layout;
}

Job resolved_for_engine(Job job, const std::optional<Membership>& membership) {
  const std::optional<TransportKind> asked = std::exchange(job.transport, {});
  job = checked(std::move(job));
  take_cluster(job);
  if (membership) resolve_device_count(job, membership->ranks);
  if (!job.device) job.device = default_device();

  // To the planner, any transport but threads means a process for each rank.
  if (!membership && !launched_rank()) {
    job.transport = TransportKind::threads;
  } else {
    job.transport = job.device == DeviceKind::cuda ? TransportKind::nccl : TransportKind::mpi;
  }
  if (asked && asked != job.transport) {
    refuse("an engine's 'transport' follows from how the program is started; leave it out");
  }
  resolve_devices(job);
  return job;
}

PlanTexts plan_model(const ModelDefinition& model, const Job& job) {
  Job asked = job.cluster.empty() ? resolved_for_engine(job, {}) : checked(job);
  const Cluster cluster =
      job.cluster.empty() ? nominal_cluster(asked) : find_cluster(job.cluster.front());
  require_devices_of(cluster, asked);
  asked.precision = asked.precision.value_or(default_precision(cluster));

  const Workload work{.config = model.config, .writer = model.writer, .rows = job.batch};
  const PlanAnswer answer = find_plans(request_of(asked, work, cluster));
  return {.json = plans_json({&answer, 1}), .table = plan_table(answer, "The best plan has")};
}

}  // namespace plait
