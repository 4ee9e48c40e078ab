// How long a job puts up with a rank that shows no sign of life.
#pragma once

#include <functional>
#include <string>

namespace plait {

struct Timeout {
  double seconds = 600;

  // Ends the job. It is called on a watchdog's thread, since the rank's own may be stuck for good.
  // Without it, nothing is watched.
  std::function<void(const std::string& cause)> give_up;

  // For how long all ranks may wait for each other at once, if that is more than `seconds`.
  double standstill_seconds = 0;
};

}  // namespace plait
