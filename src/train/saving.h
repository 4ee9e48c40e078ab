// When checkpoints are written, and when they are deleted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/file.h"
#include "train/job.h"
#include "train/wording.h"

namespace plait {

// For a resolved job.
bool save_is_due(const Job& job, std::int64_t step, Seconds since_last_save);

// None for all.
std::optional<std::int64_t> checkpoints_to_keep(const Job& job);

// The most checkpoints that the steps after `start` add to the disk at any one time.
std::int64_t most_new_checkpoints(const Job& job, std::int64_t start, std::int64_t existing);

// For the message of a run in which the step after `step` has failed.
std::string describe_kept(const Path& checkpoints, std::int64_t step);

// Weights can be finite and still ruined, which only the next step shows. So a new checkpoint is on
// trial until a step has run from it, and displaces no older one before then. Rank 0 has this.
class Retention {
 public:
  Retention(Path checkpoints, std::optional<std::int64_t> keep);

  void after_save();
  void after_good_step();

  // Deletes a checkpoint that is on trial, unless it is the only one.
  void after_bad_step();

 private:
  Path checkpoints_;
  std::optional<std::int64_t> keep_;  // none for all
  std::optional<Path> last_;
  std::optional<Path> on_trial_;
  bool has_run_ = false;  // a run that was stopped has left its last checkpoint untried
};

}  // namespace plait
