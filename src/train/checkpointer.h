// Writes a rank's part of each checkpoint on a thread of its own, while training goes on.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "runtime/worker.h"
#include "train/snapshot.h"
#include "train/state.h"
#include "train/wording.h"

namespace plait {

class Checkpointer {
 public:
  Checkpointer(const PreparedRun& run, StateAccess state, Transport& transport);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { is_abandoned_ = true; }

  // All ranks call these two together, and in turn. The checkpoint appears within `checkpoints` as
  // soon as each rank has flushed its part, unless one finds a value that is not finite.
  void start(const Manifest& manifest, const Path& checkpoints);

  // Waits for the checkpoint under way, if there is one. Returns false if it was not finite.
  [[nodiscard]] bool finish();

  // Whether this rank has found a value that is not finite. Throws if its writing has failed.
  [[nodiscard]] bool is_spoiled();

  // Runs `task` on the writing thread, once the checkpoint under way has appeared.
  void afterwards(std::function<void()> task);

  // The checkpoints so far, and the time for which they have held up the rank.
  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] Seconds stall() const { return stall_; }

 private:
  void write(const Slice& slice);
  void write_snapshot();
  void commit();

  const PreparedRun& run_;
  StateAccess state_;
  Transport& transport_;
  Snapshot snapshot_{0};
  int count_ = 0;
  Seconds stall_{};

  std::optional<CheckpointWriter> writer_;  // of the checkpoint under way
  std::function<void()> await_own_part_;
  std::atomic<bool> is_finite_ = true;
  std::atomic<bool> is_abandoned_ = false;  // for good: the run is ending

  Worker worker_;  // last, so that it stops before what it uses is gone
};

}  // namespace plait
