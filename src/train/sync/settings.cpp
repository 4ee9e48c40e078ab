#include "train/sync/settings.h"

#include <algorithm>

#include "base/error.h"
#include "train/wording.h"

namespace plait {
namespace {

// Those of the DiLoCo papers.
constexpr std::int64_t default_every = 100;
constexpr double default_outer_rate = 0.7;
constexpr double default_outer_momentum = 0.9;

void refuse_idle_settings(const Job& job) {
  const auto require = [](bool is_met, const auto& setting, const char* name, const char* methods) {
    if (setting && !is_met)
      refuse("--{0} is for --sync {1}; add that, or leave it out", name, methods);
  };
  const bool has_rounds = job.sync.has_value();
  const char* const either = "local-sgd or diloco";
  require(has_rounds, job.islands, "islands", either);
  require(has_rounds, job.sync_every, "sync-every", either);
  require(has_rounds, job.sync_fragments, "sync-fragments", either);
  require(has_rounds, job.sync_overlap, "sync-overlap", either);
  require(has_rounds, job.sync_compress, "sync-compress", either);
  require(job.sync == SyncKind::diloco, job.outer_lr, "outer-lr", "diloco");
  require(job.sync == SyncKind::diloco, job.outer_momentum, "outer-momentum", "diloco");
}

// The number changes the result, so it follows from what the user said, never from what is found.
std::int64_t implied_islands(const Job& job) {
  std::optional<std::int64_t> replicas = job.dp;
  const std::optional<LaunchedRank> launched = launched_rank();
  if (const auto devices = launched ? std::optional<std::int64_t>(launched->ranks) : job.devices;
      devices && !replicas) {
    replicas = *devices / (job.tp.value_or(1) * job.cp.value_or(1) * job.pp.value_or(1));
  }
  if (!replicas) {
    refuse(
        "--sync needs to know how many copies of the model train apart, since that changes the "
        "result; add --islands N");
  }
  if (job.zero > 0 && !job.shard_group && std::ranges::count(job.planned, "zero") == 0) {
    refuse(
        "each replica would be an island of its own, and leave --zero nothing to split; add "
        "--islands N or --shard-group N");
  }
  return std::max<std::int64_t>(*replicas / job.shard_group.value_or(1), 1);
}

void check_islands(const Job& job) {
  const std::int64_t islands = *job.islands;
  if (job.dp && *job.dp % islands != 0) {
    refuse("--dp {} counts the replicas of all {}; use a multiple of {}, or leave --dp out",
           *job.dp, counted(islands, "island"), islands);
  }
  if (job.dp && (*job.dp / islands) % job.shard_group.value_or(1) != 0) {
    refuse("--shard-group {} does not divide the {} of an island; leave it out", *job.shard_group,
           counted(*job.dp / islands, "replica"));
  }
  if (job.batch < islands) {
    refuse("--batch {} leaves some of the {} without rows; use --batch {} or more", job.batch,
           counted(islands, "island"), islands);
  }
}

// One fragment travels at a time.
void check_schedule(const Job& job) {
  const std::int64_t gap = *job.sync_every / *job.sync_fragments;
  if (gap == 0) {
    refuse("--sync-fragments {0} needs a step for each; use --sync-every {0} or more",
           *job.sync_fragments);
  }
  if (job.sync_overlap > gap) {
    refuse(
        "--sync-overlap {} is longer than the {} from one fragment to the next; lower it, or raise "
        "--sync-every",
        *job.sync_overlap, counted(gap, "step"));
  }
}

}  // namespace

void resolve_sync(Job& job) {
  if (job.sync == SyncKind::step) job.sync.reset();  // the same job as without the flag
  refuse_idle_settings(job);
  if (!job.sync) return;

  if (!job.islands) job.islands = implied_islands(job);
  if (!job.sync_every) job.sync_every = default_every;
  if (!job.sync_fragments) job.sync_fragments = 1;
  if (!job.sync_overlap) job.sync_overlap = job.sync_fragments > 1 ? 1 : 0;
  if (!job.sync_compress) job.sync_compress = Compression::none;
  if (job.sync == SyncKind::diloco) {
    if (!job.outer_lr) job.outer_lr = default_outer_rate;
    if (!job.outer_momentum) job.outer_momentum = default_outer_momentum;
  }
  check_islands(job);
  check_schedule(job);
}

Sync sync_of(const Job& job) {
  if (!job.sync) return {};
  return {.kind = *job.sync,
          .islands = static_cast<int>(job.islands.value()),
          .every = job.sync_every.value(),
          .fragments = static_cast<int>(job.sync_fragments.value()),
          .overlap = job.sync_overlap.value(),
          .compression = job.sync_compress.value(),
          .outer_rate = job.outer_lr.value_or(1),
          .outer_momentum = job.outer_momentum.value_or(0)};
}

std::string describe_sync(const Job& job) {
  const Sync sync = sync_of(job);
  std::string words =
      text("{} among {} of {}, every {}", sync.kind == SyncKind::diloco ? "DiLoCo" : "local SGD",
           counted(sync.islands, "island"), counted(*job.devices / sync.islands, "rank"),
           counted(sync.every, "step"));
  if (sync.fragments > 1) words += text(", in {} fragments", sync.fragments);
  if (sync.overlap > 0) words += text(", sent behind {}", counted(sync.overlap, "step"));
  if (sync.compression != Compression::none)
    words += sync.compression == Compression::bf16 ? ", as bf16" : ", as int8";
  return words;
}

}  // namespace plait
