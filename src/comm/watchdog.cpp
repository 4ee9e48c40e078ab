#include "comm/watchdog.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <ctime>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "comm/whereabouts.h"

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

// What a rank's thread has done since its last pulse.
enum class Effort : std::uint8_t { worked, waited, stalled };

// Takes the pulse of the thread that made it, from that thread's processor time.
class Stethoscope {
 public:
  explicit Stethoscope(const RankActivity& activity) : activity_(activity) {
    pthread_getcpuclockid(pthread_self(), &clock_);
  }

  Effort listen() {
    timespec used{};
    clock_gettime(clock_, &used);
    const timespec before = std::exchange(used_, used);
    const RankActivity::Phase phase = activity_.phase();
    const std::uint64_t deliveries = activity_.deliveries();
    const bool data_moved = deliveries != std::exchange(deliveries_, deliveries);

    if (phase != std::exchange(phase_, phase)) return Effort::worked;
    if (RankActivity::is_waiting(phase)) return data_moved ? Effort::worked : Effort::waited;
    const bool ran = used.tv_sec != before.tv_sec || used.tv_nsec != before.tv_nsec;
    return ran ? Effort::worked : Effort::stalled;
  }

 private:
  const RankActivity& activity_;
  clockid_t clock_{};
  timespec used_{};
  RankActivity::Phase phase_ = 0;
  std::uint64_t deliveries_ = 0;
};

// Time is counted in ticks, not read from a clock, so a job that is suspended as a whole resumes.
double tick_of(const Timeout& timeout) { return std::min(timeout.seconds / 20, 5.0); }

class Watchdog {
 public:
  Watchdog(int rank, HostNames hosts, const RankActivity& activity, PulseLine line,
           const Timeout& timeout)
      : rank_(rank),
        hosts_(std::move(hosts)),
        stethoscope_(activity),
        line_(std::move(line)),
        timeout_(timeout),
        tick_(tick_of(timeout)),
        patience_(timeout.seconds - (3 * tick_)),
        watched_(rank == 0 ? hosts_.size() : 1) {}

  void operator()(const std::stop_token& stop) {
    std::string cause;
    try {
      while (cause.empty() && sleep_for(tick_, stop)) cause = tick();
    } catch (const std::exception& error) {
      cause = lost_touch(error.what());
    }
    if (!cause.empty()) timeout_.give_up(cause);
  }

 private:
  struct Watched {
    Effort effort = Effort::worked;  // at its last pulse, like `doing`
    std::string doing;
    double silent_for = 0;
  };

  // Returns the cause, if the job must end.
  std::string tick() {
    const Effort effort = stethoscope_.listen();
    stalled_for_ = effort == Effort::stalled ? stalled_for_ + tick_ : 0;
    if (stalled_for_ >= patience_) {
      return text(
          "rank {} has stalled: it has neither computed nor communicated for about {} s; check "
          "its disks and devices, or raise --timeout{}",
          rank_, timeout_.seconds, postmark(hosts_[rank_], whereabouts_->read()));
    }
    if (hosts_.size() == 1) return {};

    exchange_pulses(static_cast<char>(effort) + whereabouts_->read());
    for (int peer = 0; peer < std::ssize(watched_); ++peer) {
      if (watched_[peer].silent_for < patience_) continue;
      return text(
          "rank {} has been silent for about {} s: its process is stopped, or its host or network "
          "is down; check it, or raise --timeout{}",
          peer, timeout_.seconds, postmark(hosts_[peer], watched_[peer].doing));
    }

    // One silent rank makes all the others wait, so it gets a tick in which to be named first.
    const auto waiting = std::ranges::count(watched_, Effort::waited, &Watched::effort);
    frozen_for_ = waiting == std::ssize(hosts_) ? frozen_for_ + tick_ : 0;
    const double grace = tick_ + longest_standstill() - timeout_.seconds;
    return frozen_for_ >= patience_ + grace ? describe_standstill() : "";
  }

  [[nodiscard]] double longest_standstill() const {
    return std::max(timeout_.seconds, timeout_.standstill_seconds);
  }

  void exchange_pulses(const Pulse& own) {
    // A line that runs through a store blocks if the store's process is stopped or cut off.
    const std::jthread alarm =
        start_alarm({.seconds = patience_, .give_up = timeout_.give_up},
                    lost_touch(text("nothing has answered for about {} s; check rank 0 on {} and "
                                    "the network, or raise --timeout",
                                    timeout_.seconds, hosts_[0])));
    line_.send(own);
    for (int peer = 0; peer < std::ssize(watched_); ++peer) {
      if (const std::optional<Pulse> pulse = peer == rank_ ? own : line_.receive(peer); !pulse) {
        watched_[peer].silent_for += tick_;
      } else {
        watched_[peer] = {.effort = static_cast<Effort>(pulse->front()), .doing = pulse->substr(1)};
      }
    }
  }

  [[nodiscard]] std::string lost_touch(const std::string& cause) const {
    return text("rank {} lost touch with the other ranks: {}{}", rank_, cause,
                postmark(hosts_[rank_], whereabouts_->read()));
  }

  [[nodiscard]] std::string describe_standstill() const {
    std::string cause = text(
        "all ranks have waited for each other for about {} s; check the links between them, or "
        "raise --timeout",
        longest_standstill());
    std::set<std::string> named;
    for (int peer = 0; peer < std::ssize(watched_) && named.size() < 4; ++peer) {
      if (!named.insert(watched_[peer].doing).second) continue;
      cause += text("; rank {}{}", peer, postmark(hosts_[peer], watched_[peer].doing));
    }
    return cause;
  }

  int rank_;
  HostNames hosts_;
  Stethoscope stethoscope_;
  std::shared_ptr<const Whereabouts> whereabouts_ = own_whereabouts();
  PulseLine line_;
  Timeout timeout_;
  double tick_;      // seconds, like those below
  double patience_;  // less than the timeout by the ticks that pass before a fault shows
  double stalled_for_ = 0;
  double frozen_for_ = 0;
  std::vector<Watched> watched_;  // by rank
};

}  // namespace

Pulse idle_pulse() { return {static_cast<char>(Effort::waited)}; }

std::jthread start_watchdog(int rank, HostNames hosts, const RankActivity& activity, PulseLine line,
                            const Timeout& timeout) {
  if (!timeout.give_up) return {};
  return std::jthread(Watchdog(rank, std::move(hosts), activity, std::move(line), timeout));
}

std::jthread start_alarm(const Timeout& timeout, std::string cause) {
  if (!timeout.give_up) return {};
  return std::jthread([timeout, cause = std::move(cause)](const std::stop_token& stop) {
    const double tick = tick_of(timeout);
    for (auto ticks = std::lround(timeout.seconds / tick); ticks > 0; --ticks) {
      if (!sleep_for(tick, stop)) return;
    }
    timeout.give_up(cause);
  });
}

std::jthread start_stage_alarm(Timeout timeout, const char* stage) {
  // Loading the libraries takes a while on a busy host, however short the timeout.
  timeout.seconds = std::max(timeout.seconds, 60.0);
  return start_alarm(timeout, text("the ranks did not {} within {} s; check that all of them run "
                                   "and can reach each other, or raise --timeout{}",
                                   stage, timeout.seconds, own_postmark()));
}

}  // namespace plait
