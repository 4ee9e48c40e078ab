#include "train/launch_messenger.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <thread>

#include "base/process.h"
#include "comm/whereabouts.h"
#include "train/launch_environment.h"

namespace plait {
namespace {

// The headers of older systems, such as RHEL 8, lack these numbers. All architectures share them.
constexpr long pidfd_send_signal_call = 424;
constexpr long pidfd_open_call = 434;
constexpr long close_range_call = 436;

std::atomic<const Messenger*> this_process = nullptr;
std::terminate_handler earlier_handler = nullptr;

// Of several threads that give up at once, one goes on.
void let_one_thread_pass() {
  static std::atomic_flag passed;
  while (passed.test_and_set()) pause();
  std::fflush(stdout);
}

// The same for all of a job's ranks on this host, which are the children of one launcher process.
std::string job_name() {
  const std::string job = environment_variable("PMIX_NAMESPACE").value_or(text("{}", getppid()));
  return text("plait-failure-{:x}", std::hash<std::string>()(job));
}

// The first of a host's ranks to get here returns true. The others return false once it has ended.
bool speaks_for_host() {
  sockaddr_un address = {.sun_family = AF_UNIX};
  job_name().copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);

  const int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);  // held until the process ends
  if (bind(claim, name, sizeof address) == 0 || errno != EADDRINUSE) {
    listen(claim, SOMAXCONN);
    return true;
  }

  // The speaker never accepts, so a connection breaks only when it ends.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  pollfd watched = {.fd = claim, .events = POLLIN};
  if (connect(claim, name, sizeof address) == 0) poll(&watched, 1, /*milliseconds=*/60'000);
  return false;
}

// mpirun does not end before every host has answered, which over a cut link takes TCP a quarter of
// an hour to rule out. If it is this rank's parent, a process stays behind and sees that it ends.
void hurry_mpirun() {
  std::string name;
  std::ifstream(text("/proc/{}/comm", getppid())) >> name;
  if (name != "prterun") return;  // as mpirun calls itself
  pollfd mpirun = {.fd = static_cast<int>(syscall(pidfd_open_call, getppid(), 0)),
                   .events = POLLIN};
  if (mpirun.fd < 0 || fork() != 0) return;

  // Other threads may have held locks at the fork, so only system calls follow.
  setsid();
  mpirun.fd = dup2(mpirun.fd, 0);
  syscall(close_range_call, 1, ~0U, 0);
  poll(&mpirun, 1, /*milliseconds=*/3000);
  // It stops waiting at the third signal.
  for (int sent = 0; sent < 10 && poll(&mpirun, 1, /*milliseconds=*/300) == 0; ++sent) {
    syscall(pidfd_send_signal_call, mpirun.fd, SIGTERM, nullptr, 0);
  }
  _exit(0);
}

void report_uncaught() {
  try {
    if (const std::exception_ptr uncaught = std::current_exception()) {
      std::rethrow_exception(uncaught);
    }
  } catch (const std::exception& error) {
    if (const Messenger* messenger = this_process) messenger->end_job(error);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The earlier handler names its type.
  }
  earlier_handler();
}

}  // namespace

Messenger::Messenger(const LaunchedRank& place, double timeout)
    : place_(place), timeout_(timeout), rank_(place.rank) {
  if (const auto name = environment_variable(launcher_variable)) link_.emplace(*name, place.rank);
  this_process = this;
  earlier_handler = std::set_terminate(report_uncaught);
}

Messenger::~Messenger() {
  std::set_terminate(earlier_handler);
  this_process = nullptr;
}

void Messenger::report_success() const {
  if (link_) link_->report({});
}

void Messenger::end_job(const std::exception& error) const {
  const std::string_view what = error.what();
  const std::string_view cause = what.substr(0, what.find("\nException raised from"));  // LibTorch
  end_job({.status = 1, .cause = text("rank {}: {}{}", rank_.load(), cause, own_postmark())});
}

// If this rank left at once, the others would fail too and blur the cause.
void Messenger::end_job(const Outcome& outcome) const {
  let_one_thread_pass();
  if (link_) {
    link_->report(outcome);
    while (true) pause();
  }

  // Another launcher cannot pick the first cause, and the ranks may be past talking. So the hosts
  // take turns, and the launcher ends the later ones when an earlier one has spoken and left.
  std::signal(SIGTERM, SIG_DFL);
  if (!speaks_for_host()) std::_Exit(outcome.status);
  const int turns = rank_ == 0 ? 0 : 1 + std::min(rank_ / place_.ranks_on_host, 3);
  const std::chrono::duration<double> turn(std::fmin(std::fmax(timeout_ / 8, 1), 3));
  std::this_thread::sleep_for(turns * turn);
  announce(outcome);
  if (place_.ranks_on_host < place_.ranks) hurry_mpirun();
  std::_Exit(outcome.status);
}

Timeout job_timeout(double seconds) {
  return {.seconds = seconds, .give_up = [](const std::string& cause) {
            const Outcome outcome = {.status = 1, .cause = cause};
            if (const Messenger* messenger = this_process) messenger->end_job(outcome);
            let_one_thread_pass();
            std::_Exit(announce(outcome));
          }};
}

}  // namespace plait
