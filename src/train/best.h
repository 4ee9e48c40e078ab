// The checkpoint with the lowest evaluation loss. It has a folder to itself, where `best.json` says
// which step that is. Rank 0 alone uses this.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "train/preflight.h"

namespace plait {

class BestCheckpoint {
 public:
  // For a run with evaluation data. Refuses a record that was made on other data.
  explicit BestCheckpoint(const PreparedRun& run);

  // Before a run of `steps` in all starts. Warns of a checkpoint that is not this run's to make,
  // forgets one that is lost, and deletes a beaten one that a kill has spared.
  void review(std::int64_t steps) const;

  // A resumed run may come to the best step again, and then leaves its checkpoint alone unless more
  // than rounding has changed.
  [[nodiscard]] bool is_beaten(std::int64_t step, double loss) const {
    return loss < (step == step_ ? 0.999 * loss_ : loss_);
  }

  // Before the checkpoint of `step` is written, and after. The second deletes the one before.
  void clear_way(std::int64_t step) const;
  void record(std::int64_t step, double loss);

 private:
  [[nodiscard]] Path checkpoint_at(std::int64_t step) const;

  Path folder_;
  std::string data_;  // its fingerprint
  std::int64_t step_ = 0;
  double loss_ = std::numeric_limits<double>::infinity();
};

}  // namespace plait
