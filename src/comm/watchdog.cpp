#include "comm/watchdog.h"

#include <pthread.h>

#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

#include "base/error.h"

namespace plait {
namespace {

// Returns false if it was interrupted.
bool sleep_for(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  return !stop.stop_requested();
}

// Takes the pulse of the thread that made it, from that thread's processor time.
class Stethoscope {
 public:
  explicit Stethoscope(const RankActivity& activity) : activity_(activity) {
    pthread_getcpuclockid(pthread_self(), &clock_);
  }

  Pulse listen() {
    timespec used{};
    clock_gettime(clock_, &used);
    const timespec before = std::exchange(used_, used);
    const RankActivity::Phase phase = activity_.phase();

    if (phase != std::exchange(phase_, phase)) return Pulse::worked;
    if (RankActivity::is_waiting(phase)) return Pulse::waited;
    const bool ran = used.tv_sec != before.tv_sec || used.tv_nsec != before.tv_nsec;
    return ran ? Pulse::worked : Pulse::stalled;
  }

 private:
  const RankActivity& activity_;
  clockid_t clock_{};
  timespec used_{};
  RankActivity::Phase phase_ = 0;
};

// Time is counted in ticks, not read from a clock, so a job that is suspended as a whole resumes.
class Watchdog {
 public:
  Watchdog(int rank, int ranks, const RankActivity& activity, PulseLine line,
           const Timeout& timeout)
      : rank_(rank),
        stethoscope_(activity),
        line_(std::move(line)),
        timeout_(timeout),
        tick_(std::min(timeout.seconds / 8, 5.0)) {
    const int watched = rank == 0 ? ranks : rank == 1 ? 1 : 0;
    silent_for_.resize(watched);
  }

  void operator()(const std::stop_token& stop) {
    std::string cause;
    try {
      while (cause.empty() && sleep_for(tick_, stop)) cause = tick();
    } catch (const std::exception& error) {
      cause = text("rank {} lost touch with the other ranks: {}", rank_, error.what());
    }
    if (!cause.empty()) timeout_.give_up(cause);
  }

 private:
  // Returns the cause, if the job must end.
  std::string tick() {
    const Pulse own = stethoscope_.listen();
    line_.send(rank_ == 0 ? 1 : 0, own);

    stalled_for_ = own == Pulse::stalled ? stalled_for_ + tick_ : 0;
    if (stalled_for_ >= timeout_.seconds) {
      return text(
          "rank {} has stalled: it has neither computed nor communicated for {} s; check its "
          "disks and devices, or raise --timeout",
          rank_, timeout_.seconds);
    }

    bool anyone_worked = false;
    for (int peer = 0; peer < std::ssize(silent_for_); ++peer) {
      const std::optional<Pulse> pulse = peer == rank_ ? own : line_.receive(peer);
      anyone_worked |= pulse == Pulse::worked;
      silent_for_[peer] = pulse ? 0 : silent_for_[peer] + tick_;
      if (silent_for_[peer] >= timeout_.seconds) {
        return text(
            "rank {} has been silent for {} s: its process is stopped, or its host or network is "
            "down; check it, or raise --timeout",
            peer, timeout_.seconds);
      }
    }

    // One stuck rank makes all the others wait, so it gets the time to be named first.
    frozen_for_ = anyone_worked || rank_ != 0 ? 0 : frozen_for_ + tick_;
    if (frozen_for_ >= timeout_.seconds + (4 * tick_)) {
      return text(
          "all ranks have waited for each other for {} s; check the links between them, or raise "
          "--timeout",
          timeout_.seconds);
    }
    return {};
  }

  int rank_;
  Stethoscope stethoscope_;
  PulseLine line_;
  Timeout timeout_;
  double tick_;  // seconds, like those below
  double stalled_for_ = 0;
  double frozen_for_ = 0;
  std::vector<double> silent_for_;  // for each rank that this one watches
};

}  // namespace

std::jthread start_watchdog(int rank, int ranks, const RankActivity& activity, PulseLine line,
                            const Timeout& timeout) {
  if (ranks == 1 || !timeout.give_up) return {};
  return std::jthread(Watchdog(rank, ranks, activity, std::move(line), timeout));
}

std::jthread start_alarm(const Timeout& timeout, const char* stage) {
  if (!timeout.give_up) return {};
  return std::jthread([timeout, stage](const std::stop_token& stop) {
    // Loading the libraries takes a while on a busy host, however short the timeout.
    const double seconds = std::max(timeout.seconds, 60.0);
    if (!sleep_for(seconds, stop)) return;
    timeout.give_up(
        text("the ranks did not {} within {} s; check that all of them run and can reach each "
             "other, or raise --timeout",
             stage, seconds));
  });
}

}  // namespace plait
