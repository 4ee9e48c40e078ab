#include "train/launch_supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <ranges>
#include <utility>

#include "base/process.h"
#include "comm/hosts.h"
#include "train/launch_signals.h"
#include "train/launch_stopped.h"

namespace plait {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!changes.contains(name)) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) entries.push_back(text("{}={}", name, value));
  return entries;
}

pid_t spawn(Command command, const Descriptor& output) {
  const std::string& program = command.words.front();
  check_call(access(program.c_str(), X_OK), text("run {}", program));
  std::vector<std::string> environment = environment_with(command.environment);
  const std::vector<char*> words = null_terminated(command.words);
  const std::vector<char*> variables = null_terminated(environment);
  const Descriptor input(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");

  sigset_t blocked = stop_signal_set();
  if (!command.stops_gracefully) sigemptyset(&blocked);
  sigdelset(&blocked, command.end_signal);

  // mpirun ends on a hang-up even under nohup, so it must then be out of the terminal's reach.
  struct sigaction on_hang_up{};
  sigaction(SIGHUP, nullptr, &on_hang_up);

  const pid_t parent = getpid();
  const pid_t child = check_call(fork(), "start a process");
  if (child != 0) return child;

  // Other threads may have held locks at the fork, so only system calls follow.
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  if (on_hang_up.sa_handler == SIG_IGN) setsid();
  prctl(PR_SET_PDEATHSIG, command.end_signal);
  dup2(input.get(), STDIN_FILENO);
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  if (getppid() == parent) execve(words.front(), words.data(), variables.data());
  _exit(127);
}

// mpirun passes on the signal that killed a rank as an exit status, as shells do.
std::string describe_end(int wait_status) {
  const int signal =
      WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status) - 128;
  if (signal <= 0 || signal >= NSIG) return text("exited with status {}", WEXITSTATUS(wait_status));
  return text("was killed by signal {} ({}){}", signal, strsignal(signal),
              signal == SIGKILL ? "; if the host ran out of memory, lower --micro-batch" : "");
}

class Supervisor {
 public:
  explicit Supervisor(double timeout) : timeout_(timeout) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  ~Supervisor() {
    for (const RankLink& link : links_) {
      if (link.socket.is_open()) kill(link.process, SIGKILL);
    }
    for (const auto& [child, end_signal] : children_) {
      kill(child, end_signal);
      kill(child, SIGCONT);
    }
    watch([&] { return children_.empty() && std::ranges::none_of(links_, is_alive); }, 5s);

    for (const auto& [child, end_signal] : children_) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
    }
  }

  void start(Command command) {
    command.environment[launcher_variable] = listener_.name();
    if (isatty(STDERR_FILENO) != 0) command.environment["PLAIT_TERMINAL"] = "1";
    children_.emplace(spawn(command, output_), command.end_signal);
    stops_gracefully_ = command.stops_gracefully;
  }

  Outcome await_outcome() {
    const auto has_failed = [&] { return bad_end_ || first_report_ || first_dead_; };
    StoppedProcesses stopped;
    while (!children_.empty() && !has_failed() && !stopped.one_stopped_for(timeout_)) {
      watch([&] { return children_.empty() || has_failed(); },
            std::chrono::duration_cast<Clock::duration>(
                std::chrono::duration<double>(std::min(timeout_ / 20, 1.0))));
      stopped.look_under(child_processes());
    }

    // The ranks may have reported its silence, but know only where it was at its last pulse.
    const std::optional<pid_t> process = stopped.one_stopped_for(timeout_ / 2);
    if (process && !first_dead_) return blame_stopped(*process);
    if (!has_failed()) return {};

    // A rank that reports stays alive, so a death is never its effect, but may be its cause.
    watch([&] { return first_dead_.has_value(); }, 200ms);
    if (std::ranges::any_of(links_, dies_unheard))
      watch([&] { return first_dead_.has_value(); }, 10s);
    if (first_dead_) {
      watch([&] { return bad_end_ || children_.empty(); }, 5s);
      const std::string how = bad_end_ ? describe_end(*bad_end_) : "ended before its work was done";
      return {.status = 1,
              .cause = text("rank {} {}{}", *links_[*first_dead_].rank, how,
                            postmark_of(links_[*first_dead_]))};
    }
    if (first_report_) return *first_report_;
    return {.status = 1,
            .cause = text("a process of the job {}{}", describe_end(*bad_end_), last_output())};
  }

 private:
  static bool is_alive(const RankLink& link) { return link.socket.is_open(); }

  static bool dies_unheard(const RankLink& link) {
    return is_alive(link) && link.rank && !link.outcome && is_dying(link.process);
  }

  static std::string postmark_of(const RankLink& link) {
    return postmark(host_name(), link.whereabouts->read());
  }

  [[nodiscard]] std::vector<pid_t> child_processes() const {
    const auto processes = std::views::keys(children_);
    return {processes.begin(), processes.end()};
  }

  [[nodiscard]] Outcome blame_stopped(pid_t process) const {
    const auto link = std::ranges::find(links_, process, &RankLink::process);
    const bool is_rank = link != links_.end() && link->rank;
    return {.status = 1,
            .cause = text("{} has been silent for about {} s: its process ({}) is stopped; find "
                          "what stopped it, or raise --timeout{}",
                          is_rank ? text("rank {}", *link->rank) : "a part of the job", timeout_,
                          process, is_rank ? postmark_of(*link) : postmark(host_name(), ""))};
  }

  void watch(const std::function<bool()>& is_over, Clock::duration limit) {
    const Clock::time_point start = Clock::now();
    while (!is_over() && Clock::now() - start < limit) {
      read_links();
      reap_children();
      if (stops_gracefully_ && stop_requested()) pass_on_stop();
    }
  }

  // A rank listens for the signal before it opens its link.
  void pass_on_stop() {
    for (RankLink& link : links_) {
      if (!is_alive(link) || link.outcome) continue;
      if (!std::exchange(link.told_to_stop, true)) kill(link.process, SIGUSR1);
    }
  }

  void read_links() {
    std::vector<pollfd> watched(links_.size());
    for (std::size_t i = 0; i < links_.size(); ++i) {
      watched[i] = {.fd = links_[i].socket.get(), .events = POLLIN};
    }
    watched.push_back({.fd = listener_.socket(), .events = POLLIN});
    if (poll(watched.data(), watched.size(), /*milliseconds=*/50) <= 0) return;

    for (std::size_t i = 0; i < links_.size(); ++i) {
      RankLink& link = links_[i];
      if (watched[i].revents == 0) continue;
      link.read();
      if (!first_report_ && link.outcome && link.outcome->status != 0) first_report_ = link.outcome;
      if (!first_dead_ && link.rank && !link.outcome && !is_alive(link)) first_dead_ = i;
    }
    if (watched.back().revents != 0) {
      if (std::optional<RankLink> link = listener_.accept()) links_.push_back(std::move(*link));
    }
  }

  void reap_children() {
    std::erase_if(children_, [&](const auto& child) {
      int status = 0;
      if (waitpid(child.first, &status, WNOHANG) == 0) return false;
      if (status != 0 && !bad_end_) bad_end_ = status;
      return true;
    });
  }

  [[nodiscard]] std::string last_output() const {
    std::string tail(4000, '\0');
    const off_t begin = std::max<off_t>(lseek(output_.get(), 0, SEEK_END) - std::ssize(tail), 0);
    tail.resize(std::max<ssize_t>(pread(output_.get(), tail.data(), tail.size(), begin), 0));
    tail.erase(tail.find_last_not_of('\n') + 1);
    return tail.empty() ? "" : ", after this output:\n" + tail;
  }

  double timeout_;
  LinkListener listener_;
  Descriptor output_{memfd_create("plait-output", MFD_CLOEXEC), "collect the job's output"};
  std::map<pid_t, int> children_;  // those still running, and the signal that ends each
  std::vector<RankLink> links_;
  bool stops_gracefully_ = false;

  std::optional<Outcome> first_report_;    // of a failure
  std::optional<std::size_t> first_dead_;  // the link of a rank that ended without a word
  std::optional<int> bad_end_;             // the wait status of the first child that failed
};

}  // namespace

Outcome supervise(const std::vector<Command>& commands, double timeout) {
  std::fflush(nullptr);  // what this process has printed comes before what the ranks print
  Supervisor supervisor(timeout);
  for (const Command& command : commands) supervisor.start(command);
  return supervisor.await_outcome();
}

}  // namespace plait
