#include "train/saving.h"

#include <algorithm>
#include <utility>

#include "base/range.h"
#include "io/checkpoint.h"

namespace plait {

bool save_is_due(const Job& job, std::int64_t step, Seconds since_last_save) {
  if (job.no_save) return false;
  if (step == job.steps) return true;
  return job.save_every ? step % *job.save_every == 0 : since_last_save >= std::chrono::minutes(10);
}

std::optional<std::int64_t> checkpoints_to_keep(const Job& job) {
  constexpr std::int64_t of_timed_saves = 2;
  return job.keep || job.save_every ? job.keep : of_timed_saves;
}

std::int64_t most_new_checkpoints(const Job& job, std::int64_t start, std::int64_t existing) {
  if (job.no_save || start >= job.steps) return 0;

  // Steps may be so slow that the clock asks for a checkpoint after each.
  const std::int64_t interval = job.save_every.value_or(1);
  const std::int64_t saves = divide_up(*job.steps, interval) - (start / interval);
  const std::optional<std::int64_t> keep = checkpoints_to_keep(job);
  return keep ? std::clamp<std::int64_t>(*keep + 1 - existing, 1, saves) : saves;
}

// A run deletes no checkpoint that it has resumed from, since the fault may lie in its new flags.
std::string describe_kept(const Path& checkpoints, std::int64_t step) {
  const auto by_step = list_checkpoints(checkpoints);
  if (by_step.empty()) return "there is no checkpoint";
  const auto last = by_step.rbegin();
  if (last->first < step || by_step.size() == 1)
    return text("the checkpoint {} is kept", last->second.string());
  return text("the checkpoint {} is kept, and so is step-{}, which may be ruined already",
              std::next(last)->second.string(), last->first);
}

Retention::Retention(Path checkpoints, std::optional<std::int64_t> keep)
    : checkpoints_(std::move(checkpoints)), keep_(keep), last_(last_checkpoint(checkpoints_)) {}

void Retention::after_save() { on_trial_ = last_checkpoint(checkpoints_); }

void Retention::after_good_step() {
  if (std::exchange(has_run_, true) && !on_trial_) return;
  if (on_trial_) last_ = std::exchange(on_trial_, std::nullopt);
  if (keep_) prune_checkpoints(checkpoints_, *keep_);
}

void Retention::after_bad_step() {
  if (on_trial_ && last_) remove_checkpoint(*on_trial_);
  clear_checkpoint_leftovers(checkpoints_);
}

}  // namespace plait
