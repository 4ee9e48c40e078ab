#include "train/launch_stopped.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

// The state follows the program's name, which may hold any character.
bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream(text("/proc/{}/stat", process)), status);
  const std::size_t name_end = status.rfind(')');
  return name_end != std::string::npos && status.substr(name_end).starts_with(") T");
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

void StoppedProcesses::look_under(const std::vector<pid_t>& parents) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> passed = now - std::exchange(last_look_, now);

  std::vector<pid_t> processes = parents;
  for (const pid_t parent : parents) add_children(parent, processes);

  // After a longer gap this process was suspended too, and the others are about to resume.
  const bool was_suspended = passed > std::chrono::seconds(5);
  std::map<pid_t, double> seconds;
  for (const pid_t process : processes) {
    if (was_suspended || !is_stopped(process)) continue;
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
