#include "train/launch_stopped.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

struct Status {
  char state = 0;
  unsigned flags = 0;
};

// The fields follow the program's name, which may hold any character.
Status status_of(pid_t process) {
  std::string line;
  std::getline(std::ifstream(text("/proc/{}/stat", process)), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));

  Status status;
  fields >> status.state;
  for (int skipped = 0, id = 0; skipped < 5; ++skipped) fields >> id;
  fields >> status.flags;
  return status;
}

void add_children(pid_t process, std::vector<pid_t>& processes) {
  std::error_code gone;
  std::filesystem::directory_iterator thread(text("/proc/{}/task", process), gone);
  for (; !gone && thread != std::filesystem::directory_iterator(); thread.increment(gone)) {
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) processes.push_back(child);
  }
}

}  // namespace

bool is_dying(pid_t process) {
  constexpr unsigned exiting = 4;  // Linux's PF_EXITING
  return (status_of(process).flags & exiting) != 0;
}

void StoppedProcesses::look_under(const std::vector<pid_t>& parents) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> passed = now - std::exchange(last_look_, now);

  std::vector<pid_t> processes = parents;
  for (const pid_t parent : parents) add_children(parent, processes);

  // After a longer gap this process was suspended too, and the others are about to resume.
  const bool was_suspended = passed > std::chrono::seconds(5);
  std::map<pid_t, double> seconds;
  for (const pid_t process : processes) {
    if (was_suspended || status_of(process).state != 'T') continue;
    seconds[process] = seconds_.contains(process) ? seconds_[process] + passed.count() : 0;
  }
  seconds_ = std::move(seconds);
}

std::optional<pid_t> StoppedProcesses::one_stopped_for(double seconds) const {
  const auto found =
      std::ranges::find_if(seconds_, [&](const auto& entry) { return entry.second >= seconds; });
  return found == seconds_.end() ? std::nullopt : std::optional(found->first);
}

}  // namespace plait
