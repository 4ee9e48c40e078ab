// Shows how a run is going: one line that is redrawn on a terminal, and plain lines elsewhere.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>

#include "train/metrics.h"

namespace plait {

// The width of stderr if it is a terminal, or if the launcher's is one, which PLAIT_TERMINAL=1
// says.
std::optional<int> terminal_width();

class Progress {
 public:
  Progress(std::ostream& stream, std::optional<int> width, std::int64_t steps)
      : stream_(stream), width_(width), steps_(steps) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  // Takes every step, and shows the first, the last, and as many between as a person can read.
  void update(const StepMetrics& metrics);

  // Lets a message start on a line of its own.
  void end_line();

 private:
  void show(const StepMetrics& metrics);

  std::ostream& stream_;
  std::optional<int> width_;
  std::int64_t steps_;

  // Moving averages for one step.
  Seconds time_{};
  double tokens_ = 0;

  std::int64_t steps_seen_ = 0;
  Seconds since_shown_{};
  bool line_is_open_ = false;
};

}  // namespace plait
