#include "train/launch_signals.h"

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace plait {
namespace {

// A signal handler can reach nothing but globals.
std::atomic<int> requested = 0;                 // by which signal
std::atomic<std::int64_t> first_interrupt = 0;  // in milliseconds, or 0 if there was none

// A wrapper such as `timeout` signals both its child and the child's group, which is one request.
constexpr std::int64_t echo_milliseconds = 100;

bool is_second_interrupt() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t now = (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
  std::int64_t first = 0;
  return !first_interrupt.compare_exchange_strong(first, now) && now - first > echo_milliseconds;
}

void note_request(int number) {
  if (requested == 0) requested = number;
  if (number == SIGINT && is_second_interrupt()) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

StopListener::StopListener() {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != note_request) {
    requested = 0;
    first_interrupt = 0;
  }

  action = {};
  action.sa_handler = note_request;
  action.sa_flags = SA_RESTART;
  const sigset_t heeded = stop_signal_set();
  for (std::size_t i = 0; i < stop_signals.size(); ++i) {
    const bool is_heeded = sigismember(&heeded, stop_signals[i]) == 1;
    sigaction(stop_signals[i], is_heeded ? &action : nullptr, &earlier_[i]);
  }

  // Plait's launcher holds them back until a rank has come this far.
  pthread_sigmask(SIG_UNBLOCK, &heeded, nullptr);
}

StopListener::~StopListener() {
  for (std::size_t i = 0; i < stop_signals.size(); ++i) {
    sigaction(stop_signals[i], &earlier_[i], nullptr);
  }
}

bool stop_requested() { return requested != 0; }

int stop_signal() { return requested; }

sigset_t stop_signal_set() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : stop_signals) sigaddset(&set, number);
  for (const int number : {SIGPIPE, SIGHUP}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) sigdelset(&set, number);
  }
  return set;
}

}  // namespace plait
