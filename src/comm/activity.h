// Whether a rank's own thread is waiting for other ranks. A worker polls eagerly only then, when it
// takes no time from the computation, and the watchdog does not blame such a rank for being idle.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace plait {

class RankActivity {
 public:
  // The rank counts as waiting while this lives.
  class Waiting {
   public:
    explicit Waiting(RankActivity& activity) : activity_(activity) { activity_.turn(); }
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting() { activity_.turn(); }

   private:
    RankActivity& activity_;
  };

  // Grows by one when a wait begins and when it ends, so it tells one long wait from many.
  using Phase = std::uint64_t;
  static bool is_waiting(Phase phase) { return phase % 2 == 1; }

  [[nodiscard]] Phase phase() const {
    const std::scoped_lock lock(mutex_);
    return phase_;
  }

  // Over a slow link one wait may outlast the timeout, and all is well while messages arrive.
  void count_delivery() { ++deliveries_; }
  [[nodiscard]] std::uint64_t deliveries() const { return deliveries_; }

  // Sleeps for `length`, or until the rank leaves the phase `seen`.
  void nap(Phase seen, std::chrono::nanoseconds length) {
    std::unique_lock lock(mutex_);
    turned_.wait_for(lock, length, [&] { return phase_ != seen; });
  }

 private:
  void turn() {
    const std::scoped_lock lock(mutex_);
    ++phase_;
    turned_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable turned_;
  Phase phase_ = 0;
  std::atomic<std::uint64_t> deliveries_ = 0;
};

}  // namespace plait
