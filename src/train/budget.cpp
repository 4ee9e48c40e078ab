#include "train/budget.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "train/disk.h"
#include "train/placement.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::int64_t most_tiles = 256;

struct Attempt {
  Job job;
  CompiledJob compiled;

  [[nodiscard]] Bytes peak() const { return std::ranges::max(compiled.peaks); }
};

// Tries the open settings from the fastest on, and gives the first that fits, or else the leanest.
class Fitter {
 public:
  Fitter(std::string_view config, std::int64_t rows, Bytes budget)
      : config_(config), rows_(rows), budget_(budget) {}

  [[nodiscard]] bool fits(const Attempt& attempt) const { return attempt.peak() <= budget_; }

  [[nodiscard]] Attempt fit(Job job) const {
    if (job.gather || job.zero.value_or(0) < 2) return with_micro_batch(job);

    job.gather = Gather::step;
    if (job.pp > 1) {
      if (Attempt keeping = with_micro_batch(job); fits(keeping)) return keeping;
    }
    job.gather = Gather::micro_batch;
    return with_micro_batch(job);
  }

 private:
  // Moves on to `next(job)` until one fits, there is none, or it saves next to nothing.
  template <typename Try, typename Next>
  [[nodiscard]] Attempt descend(Job job, Try attempt, Next next, bool stop_at_floor) const {
    Attempt best = attempt(job);
    while (!fits(best) && next(job)) {
      Attempt other = attempt(job);
      const bool saves = other.peak() < best.peak() - (best.peak() / 200);
      if (saves || fits(other)) best = std::move(other);
      if (!saves && stop_at_floor) break;
    }
    return best;
  }

  [[nodiscard]] Attempt with_micro_batch(Job job) const {
    if (job.micro_batch) return with_depth(job);
    job.micro_batch = default_micro_batch(job);
    const auto halve = [](Job& next) {
      return std::exchange(*next.micro_batch, divide_up(*next.micro_batch, 2)) > 1;
    };
    return descend(job, [&](const Job& each) { return with_depth(each); }, halve, false);
  }

  [[nodiscard]] Attempt with_depth(Job job) const {
    if (job.offload_depth || job.offload == OffloadTo::none) return with_tiles(job);
    job.offload_depth = OffloadDepth::optimizer;
    const auto deepen = [](Job& next) {
      if (next.offload_depth == OffloadDepth::activations) return false;
      next.offload_depth = static_cast<OffloadDepth>(static_cast<int>(*next.offload_depth) + 1);
      return true;
    };
    return descend(job, [&](const Job& each) { return with_tiles(each); }, deepen, false);
  }

  [[nodiscard]] Attempt with_tiles(Job job) const {
    const auto attempt = [&](const Job& each) {
      return Attempt{each, compile_job(each, config_, rows_)};
    };
    if (job.tile) return attempt(job);
    job.tile = 1;
    const auto more = [](Job& next) { return (*next.tile *= 4) <= most_tiles; };
    return descend(job, attempt, more, true);
  }

  std::string_view config_;
  std::int64_t rows_;
  Bytes budget_;
};

std::string describe_footprint(const Attempt& attempt) {
  const std::vector<Footprint>& all = attempt.compiled.footprints;
  const Footprint most = std::ranges::max(all, {}, &Footprint::total);
  const auto rows = std::to_array<std::pair<const char*, Bytes>>(
      {{"weights", most.weights},
       {"gradients", most.gradients},
       {"optimizer state", most.optimizer},
       {"activations", most.activations},
       {"gaps between them", most.gaps},
       {"kernels' scratch", most.scratch},
       {"offload", most.buffers},
       {"code and libraries", most.process},
       {"the process's other ranks", attempt.peak() - most.total()}});

  std::string table;
  for (const auto& [name, bytes] : rows) {
    if (bytes > 0) table += text("  {:27}{:>10}\n", name, readable_size(bytes));
  }
  return table;
}

std::vector<std::string> flags_that_fit(const Job& job, const Fitter& fitter) {
  std::vector<Flags> changes = {{{"recompute", {"full"}}}};
  if (job.dp > 1) changes.push_back({{"zero", {"3"}}});
  if (job.dp > 1) changes.push_back({{"zero", {"3"}}, {"recompute", {"full"}}});
  if (job.device == DeviceKind::cuda) changes.push_back({{"offload", {"cpu"}}});
  changes.push_back({{"offload", {"nvme"}}});
  changes.push_back({{"offload", {"nvme"}}, {"recompute", {"full"}}});

  std::vector<std::string> fitting;
  for (const Flags& flags : changes) {
    if (!fitter.fits(fitter.fit(with_flags(job, flags)))) continue;
    std::vector<std::string> words;
    for (const auto& [name, values] : flags) words.push_back(text("--{} {}", name, values[0]));
    fitting.push_back(join(words, " "));
    if (fitting.size() == 2) break;
  }
  return fitting;
}

}  // namespace

CompiledJob fit_job(Job& job, std::string_view config, std::int64_t rows) {
  const Fitter fitter(config, rows, job.memory ? *job.memory : memory_of_a_rank(job));
  Attempt best = fitter.fit(job);
  if (job.memory && !fitter.fits(best)) {
    std::vector<std::string> ways = flags_that_fit(job, fitter);
    ways.push_back(text("--memory {}MiB", divide_up(best.peak(), 1 << 20)));
    refuse("a rank needs {}, and --memory is {}:\n{}It would fit with {}",
           readable_size(best.peak()), readable_size(*job.memory), describe_footprint(best),
           join(ways, ", or with "));
  }
  job = std::move(best.job);
  return std::move(best.compiled);
}

std::optional<Path> offload_folder(const Job& job) {
  if (job.offload != OffloadTo::nvme) return std::nullopt;
  return job.offload_dir.value_or(job.out);
}

Bytes require_offload_space(const Job& job, const std::vector<Footprint>& footprints) {
  const std::optional<Path> folder = offload_folder(job);
  if (!folder) return 0;
  const Path existing = nearest_existing(*folder);
  if (!std::filesystem::is_directory(existing) || access(existing.c_str(), W_OK | X_OK) != 0) {
    refuse(
        "cannot keep offload files in {}: {} is not a folder that can be written; choose another "
        "--offload-dir",
        folder->string(), existing.string());
  }

  const std::optional<LaunchedRank> launched = launched_rank();
  Bytes needed = 0;
  for (int rank = 0; rank < (launched ? launched->ranks_on_host : *job.devices); ++rank) {
    needed += footprints[rank].offloaded;
  }
  if (const std::optional<Bytes> room = free_space(existing); room && room < needed) {
    refuse(
        "--offload nvme needs {} of disk space in {}, which has {} free; free some, or choose "
        "another --offload-dir",
        readable_size(needed), folder->string(), readable_size(*room));
  }

  const auto disk_of = [](const Path& path) {
    struct stat status{};
    ::stat(path.c_str(), &status);
    return status.st_dev;
  };
  return disk_of(existing) == disk_of(nearest_existing(job.out)) ? needed : 0;
}

}  // namespace plait
