// Notices what a process cannot report: that it is dying, or that it stays stopped, which may
// happen before any rank can watch the others.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <vector>

namespace plait {

// Whether the kernel has begun to take the process apart. It may then keep some of its sockets
// open for as long as a GPU's driver takes to let go of it.
bool is_dying(pid_t process);

class StoppedProcesses {
 public:
  // Looks at these processes and their children. Call it at least once a second.
  void look_under(const std::vector<pid_t>& parents);

  [[nodiscard]] std::optional<pid_t> one_stopped_for(double seconds) const;

 private:
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
  std::map<pid_t, double> seconds_;
};

}  // namespace plait
