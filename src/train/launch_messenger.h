// How a rank tells the user why its job ends, so that the first cause is printed once.
#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "comm/timeout.h"
#include "train/launch.h"
#include "train/launch_link.h"

namespace plait {

// For a process that a launcher has started. It has one of these at most, which also reports the
// exceptions that nothing can catch. That is how LibTorch ends a process when NCCL fails.
class Messenger {
 public:
  Messenger(const LaunchedRank& place, double timeout);
  Messenger(const Messenger&) = delete;
  Messenger& operator=(const Messenger&) = delete;
  ~Messenger();

  void renumber(int rank) { rank_ = rank; }

  void report_success() const;

  // Any thread may call this.
  [[noreturn]] void end_job(const Outcome& outcome) const;
  [[noreturn]] void end_job(const std::exception& error) const;

 private:
  LaunchedRank place_;
  double timeout_;
  std::atomic<int> rank_;
  std::optional<LauncherLink> link_;  // if the launcher is Plait's
};

// Giving up on it ends the job: through this process's Messenger, or directly if there is none.
Timeout job_timeout(double seconds);

}  // namespace plait
