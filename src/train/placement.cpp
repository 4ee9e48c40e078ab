#include "train/placement.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/error.h"
#include "base/range.h"
#include "compile/compile.h"
#include "plan/cluster.h"
#include "train/launch_messenger.h"
#include "train/wording.h"

namespace plait {
namespace {

// NCCL opens its connections on first use, which can take a minute.
constexpr double link_seconds = 120;

// Enough for full-speed matmuls. More would only cost memory.
constexpr std::int64_t cpu_micro_batch_tokens = 2048;
constexpr std::int64_t cuda_micro_batch_tokens = 8192;

// With this many micro-batches for each rank, a pipeline idles for less than a fifth of the time.
constexpr std::int64_t micro_batches_per_stage = 4;

std::int64_t islands_of(const Job& job) { return job.islands.value_or(1); }

std::string mesh_flags(std::optional<std::int64_t> dp, std::int64_t tp, std::int64_t cp,
                       std::int64_t pp) {
  std::vector<std::string> flags;
  if (dp) flags.push_back(text("--dp {}", *dp));
  if (tp > 1) flags.push_back(text("--tp {}", tp));
  if (cp > 1) flags.push_back(text("--cp {}", cp));
  if (pp > 1) flags.push_back(text("--pp {}", pp));
  return join(flags, " ");
}

// Keeps as much of each requested degree as divides the devices.
std::string nearest_mesh(const Job& job, std::int64_t devices) {
  devices /= islands_of(job);
  const auto take = [&](std::int64_t wanted) {
    std::int64_t degree = std::min(wanted, devices);
    while (devices % degree != 0) --degree;
    devices /= degree;
    return degree;
  };
  const std::int64_t tp = take(job.tp.value_or(1));
  const std::int64_t cp = take(job.cp.value_or(1));
  const std::int64_t pp = take(job.pp.value_or(1));
  return mesh_flags(devices * islands_of(job), tp, cp, pp);
}

}  // namespace

DeviceKind default_device() { return cuda_device_count() > 0 ? DeviceKind::cuda : DeviceKind::cpu; }

int usable_cores() {
  auto cores = static_cast<std::int64_t>(std::thread::hardware_concurrency());
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);

  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(cores);
}

void resolve_device_count(Job& job, std::optional<int> launched, int found) {
  if (launched && job.devices && *job.devices != *launched) {
    refuse("--devices is {}, but the launcher started {}; leave it out, or pass --devices {}",
           *job.devices, counted(*launched, "rank"), *launched);
  }
  if (launched) job.devices = launched;

  const std::int64_t tp = job.tp.value_or(1);
  const std::int64_t cp = job.cp.value_or(1);
  const std::int64_t pp = job.pp.value_or(1);
  const std::int64_t least = job.dp.value_or(islands_of(job)) * tp * cp * pp;
  std::string asked = mesh_flags(job.dp, tp, cp, pp);
  if (!job.dp && job.islands > 1)
    asked = text("--islands {}{}{}", *job.islands, asked.empty() ? "" : " ", asked);
  if (least > most_devices) {
    refuse("{} needs more than {} ranks; lower the degrees", asked, with_commas(most_devices));
  }
  if (!job.devices) job.devices = job.dp ? least : std::max(least, found / least * least);

  // Once there are replicas, the devices that remain are for the planner's tp, cp and pp.
  const bool is_closed = job.dp && job.tp && job.cp && job.pp;
  if (*job.devices % islands_of(job) != 0) {
    refuse("{} cannot have equal parts of {}; use --devices {}", counted(*job.islands, "island"),
           counted(*job.devices, "device"), round_up(*job.devices, least));
  }
  if (is_closed ? job.devices != least : *job.devices % least != 0) {
    refuse("{} needs {}{}, but there {} {}; use {}, or keep the layout with --devices {}", asked,
           is_closed ? "" : "a multiple of ", counted(least, "device"),
           *job.devices == 1 ? "is" : "are", *job.devices, nearest_mesh(job, *job.devices),
           job.dp ? least : round_up(*job.devices, least));
  }
}

void resolve_devices(Job& job) {
  if (!job.device) job.device = default_device();
  if (!job.transport) job.transport = default_transport(*job.device);
  const bool is_on_gpus = job.device == DeviceKind::cuda;

  const std::optional<LaunchedRank> launched = launched_rank();
  resolve_device_count(job, launched ? std::optional(launched->ranks) : std::nullopt,
                       is_on_gpus ? cuda_device_count() : 1);
  if (!job.threads) job.threads = std::max(1, usable_cores() / ranks_on_host(job));
  if (!job.precision)
    job.precision = is_on_gpus && gpu_facts(0).has_bf16 ? DType::bf16 : DType::fp32;
}

void check_memory_settings(Job& job) {
  if (job.gather && job.zero < 2) {
    refuse("--gather is for ZeRO 2 and 3; add --zero 2 or 3, or leave it out");
  }
  if (job.offload_depth && job.offload <= OffloadTo::none) {
    refuse("--offload-depth says what to offload, but not where to; add --offload cpu or nvme");
  }
  if (job.offload_dir && job.offload != OffloadTo::nvme) {
    refuse("--offload-dir is for offload to disk; add --offload nvme");
  }
  if (job.offload_dir) job.offload_dir = std::filesystem::absolute(*job.offload_dir);
  if (job.moments == DType::fp32) job.moments.reset();  // the same job as without the flag
  if (job.moments && job.optimizer != OptimizerKind::adamw) {
    refuse("--moments is for AdamW, and SGD has none; leave it out");
  }
  if (job.shard_group && job.zero == 0) {
    refuse("--shard-group says how ZeRO splits, but --zero is 0; add --zero 1, 2 or 3");
  }
  if (job.recompute_layers && job.recompute.value_or(Recompute::full) != Recompute::full) {
    refuse("--recompute-layers counts fully recomputed layers; use it with --recompute full");
  }
}

int ranks_on_host(const Job& job) {
  const std::optional<LaunchedRank> launched = launched_rank();
  return launched ? launched->ranks_on_host : static_cast<int>(*job.devices);
}

int ranks_sharing_memory(const Job& job) {
  if (job.transport != TransportKind::threads) return 1;
  return static_cast<int>(
      divide_up(*job.devices, job.device == DeviceKind::cuda ? cuda_device_count() : 1));
}

LaunchOptions launch_options(const Job& job, std::vector<std::string> arguments) {
  return {.device = *job.device,
          .transport = *job.transport,
          .ranks = static_cast<int>(*job.devices),
          .threads = static_cast<int>(*job.threads),
          .timeout = job.timeout,
          .arguments = std::move(arguments)};
}

Timeout link_deadline(const Job& job) { return job_timeout(std::min(job.timeout, link_seconds)); }

void resolve_plain_layout(Job& job) {
  for (auto* const degree : {&job.tp, &job.cp, &job.pp}) *degree = degree->value_or(1);
  if (!job.dp) job.dp = *job.devices / (*job.tp * *job.cp * *job.pp);
  resolve_device_count(job, std::nullopt);

  // Frozen weights are all that there is to offload.
  if (job.offload > OffloadTo::none) job.offload_depth = OffloadDepth::weights;
}

std::int64_t default_micro_batch(const Job& job) {
  const std::int64_t tokens =
      job.device == DeviceKind::cuda ? cuda_micro_batch_tokens : cpu_micro_batch_tokens;
  const std::int64_t wanted_count = job.pp > 1 ? micro_batches_per_stage * *job.pp : 1;
  const std::int64_t rows = divide_up(job.batch, *job.dp * wanted_count);
  return std::clamp<std::int64_t>(tokens / *job.seq, 1, rows);
}

Offload offload_of(const Job& job) {
  return job.offload_depth ? static_cast<Offload>(static_cast<int>(*job.offload_depth) + 1)
                           : Offload::none;
}

OffloadTarget offload_target_of(const Job& job) {
  return job.offload == OffloadTo::nvme ? OffloadTarget::disk : OffloadTarget::host;
}

std::int64_t island_replicas(const Job& job) { return job.dp.value_or(1) / islands_of(job); }

std::int64_t most_replica_rows(const Job& job, std::int64_t rows) {
  const std::vector<std::int64_t>& weights = job.replica_rows;
  if (weights.empty()) return divide_up(rows, *job.dp);

  const std::int64_t sum = std::reduce(weights.begin(), weights.end());
  if (std::ssize(weights) != island_replicas(job) || sum == 0) {
    refuse(
        "--replica-rows must have a number for each of the {}{}, not all 0; mend it, or leave it "
        "out",
        counted(island_replicas(job), "replica"), job.islands ? " of an island" : "");
  }
  return divide_up(divide_up(rows, islands_of(job)) * std::ranges::max(weights), sum);
}

Strategy strategy_of(const Job& job, std::int64_t rows) {
  const auto count = [](std::optional<std::int64_t> setting, int otherwise) {
    return static_cast<int>(setting.value_or(otherwise));
  };
  const bool is_named = job.schedule && job.schedule != ScheduleName::automatic;
  const int zero = count(job.zero, 0);
  return {
      .mesh = {.pp = count(job.pp, 1),
               .dp = static_cast<int>(island_replicas(job)),
               .cp = count(job.cp, 1),
               .tp = count(job.tp, 1),
               .tp_shares = {job.tp_shares.begin(), job.tp_shares.end()},
               .zero_shares = {job.zero_shares.begin(), job.zero_shares.end()}},
      .sequence_parallel = job.sequence_parallel.value_or(false),
      .micro_batches = static_cast<int>(divide_up(most_replica_rows(job, rows), *job.micro_batch)),
      .schedule = is_named ? static_cast<ScheduleKind>(*job.schedule) : ScheduleKind::one_f_one_b,
      .order = join(job.order, "\n"),
      .virtual_stages = count(job.virtual_stages, 1),
      .stage_layers = {job.stage_layers.begin(), job.stage_layers.end()},
      .zero = job.gather == Gather::step ? 1 : zero,  // which is what stages 2 and 3 then are
      .shard_group = count(job.shard_group, 0),
      .recompute = job.recompute.value_or(Recompute::none),
      .recompute_layers = count(job.recompute_layers, 0),
      .tiles = count(job.tile, 1),
      .offload = offload_of(job),
      .offload_target = offload_target_of(job),
      .servers = count(job.servers, 0),
      .ranks_are_their_link =
          job.device == DeviceKind::cpu && job.devices && ranks_on_host(job) == job.devices};
}

ReplicaShare share_of_rank(const Job& job, const Strategy& strategy, int rank) {
  const int island_ranks = rank_count(strategy.mesh);
  return {.replica = place_of(strategy.mesh, rank).dp,
          .replicas = strategy.mesh.dp,
          .weights = job.replica_rows,
          .micro_batches = strategy.micro_batches,
          .length_multiple = length_multiple(strategy),
          .island = rank / island_ranks,
          .islands = islands_of(job)};
}

}  // namespace plait
