#include "train/placement.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/range.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::int64_t most_ranks = 32768;

// Enough for full-speed matmuls. More would only cost memory.
constexpr std::int64_t cpu_micro_batch_tokens = 2048;
constexpr std::int64_t cuda_micro_batch_tokens = 8192;

// With this many micro-batches for each rank, a pipeline idles for less than a fifth of the time.
constexpr std::int64_t micro_batches_per_stage = 4;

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
  const auto take = [&](std::int64_t wanted) {
    std::int64_t degree = std::min(wanted, devices);
    while (devices % degree != 0) --degree;
    devices /= degree;
    return degree;
  };
  const std::int64_t tp = take(*job.tp);
  const std::int64_t cp = take(*job.cp);
  const std::int64_t pp = take(*job.pp);
  return mesh_flags(devices, tp, cp, pp);
}

// Those that this process may run on, or fewer if its container has a quota.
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

}  // namespace

void resolve_mesh(Job& job, std::optional<int> launched) {
  if (launched && job.devices && *job.devices != *launched) {
    refuse("--devices is {}, but the launcher started {}; leave it out, or pass --devices {}",
           *job.devices, counted(*launched, "rank"), *launched);
  }
  if (launched) job.devices = launched;

  for (auto* const degree : {&job.tp, &job.cp, &job.pp}) *degree = degree->value_or(1);
  const std::int64_t replica = *job.tp * *job.cp * *job.pp;
  const std::int64_t dp = job.dp.value_or(divide_up(job.devices.value_or(1), replica));
  const std::string asked = mesh_flags(job.dp, *job.tp, *job.cp, *job.pp);
  if (dp * replica > most_ranks) {
    refuse("{} needs more than {} ranks; lower the degrees", asked, with_commas(most_ranks));
  }
  if (job.devices && *job.devices != dp * replica) {
    refuse("{} needs {}{}, but there {} {}; use {}, or keep the layout with --devices {}", asked,
           job.dp ? "" : "a multiple of ", counted(job.dp ? dp * replica : replica, "device"),
           *job.devices == 1 ? "is" : "are", *job.devices, nearest_mesh(job, *job.devices),
           dp * replica);
  }
  job.dp = dp;
  job.devices = dp * replica;

  if (!job.sequence_parallel) job.sequence_parallel = false;
  if (!job.schedule) {
    job.schedule = job.virtual_stages > 1 ? ScheduleKind::interleaved : ScheduleKind::one_f_one_b;
  }
  if (!job.virtual_stages) job.virtual_stages = job.schedule == ScheduleKind::interleaved ? 2 : 1;
}

void resolve_memory_settings(Job& job) {
  if (!job.zero) job.zero = 0;
  if (job.gather == Gather::micro_batch && job.zero < 2) {
    refuse("--gather micro-batch is for ZeRO 2 and 3, but --zero is {}; leave it out", *job.zero);
  }
  if (job.offload_depth && job.offload == OffloadTo::none) {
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
  if (!job.recompute) job.recompute = job.recompute_layers ? Recompute::full : Recompute::none;
  if (job.recompute_layers && job.recompute != Recompute::full) {
    refuse("--recompute-layers counts fully recomputed layers; use it with --recompute full");
  }
}

void resolve_devices(Job& job, const LaunchedRank& place) {
  if (!job.device) job.device = cuda_device_count() > 0 ? DeviceKind::cuda : DeviceKind::cpu;
  if (!job.transport) job.transport = default_transport(*job.device);
  if (!job.threads) job.threads = std::max(1, usable_cores() / place.ranks_on_host);

  if (!job.precision && job.device == DeviceKind::cuda) {
    const int index = place.rank_on_host % std::max(1, cuda_device_count());
    if (gpu_facts(index).has_bf16) job.precision = DType::bf16;
  }
  if (!job.precision) job.precision = DType::fp32;
}

Bytes memory_of_a_rank(const Job& job) {
  if (job.device == DeviceKind::cuda) return gpu_facts(0).memory;

  Bytes memory = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (Bytes limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    memory = std::min(memory, limit);
  if (job.transport == TransportKind::threads) return memory;
  const std::optional<LaunchedRank> launched = launched_rank();
  return memory / (launched ? launched->ranks_on_host : *job.devices);
}

std::int64_t default_micro_batch(const Job& job) {
  const std::int64_t tokens =
      job.device == DeviceKind::cuda ? cuda_micro_batch_tokens : cpu_micro_batch_tokens;
  const std::int64_t wanted_count = job.pp > 1 ? micro_batches_per_stage * *job.pp : 1;
  const std::int64_t rows = divide_up(job.batch, *job.dp * wanted_count);
  return std::clamp<std::int64_t>(tokens / *job.seq, 1, rows);
}

Strategy strategy_of(const Job& job, std::int64_t rows) {
  return {
      .mesh = {.pp = static_cast<int>(*job.pp),
               .dp = static_cast<int>(*job.dp),
               .cp = static_cast<int>(*job.cp),
               .tp = static_cast<int>(*job.tp)},
      .sequence_parallel = *job.sequence_parallel,
      .micro_batches = static_cast<int>(divide_up(rows, *job.dp * *job.micro_batch)),
      .schedule = *job.schedule,
      .virtual_stages = static_cast<int>(*job.virtual_stages),
      .stage_layers = {job.stage_layers.begin(), job.stage_layers.end()},
      // Gathering once a step, stages 2 and 3 are stage 1.
      .zero = static_cast<int>(job.gather == Gather::step ? std::min<std::int64_t>(*job.zero, 1)
                                                          : *job.zero),
      .shard_group = static_cast<int>(job.shard_group.value_or(0)),
      .recompute = job.recompute.value_or(Recompute::none),
      .recompute_layers = static_cast<int>(job.recompute_layers.value_or(0)),
      .tiles = static_cast<int>(job.tile.value_or(1)),
      .offload = job.offload_depth ? static_cast<Offload>(static_cast<int>(*job.offload_depth) + 1)
                                   : Offload::none,
      .offload_target = job.offload == OffloadTo::nvme ? OffloadTarget::disk : OffloadTarget::host};
}

}  // namespace plait
