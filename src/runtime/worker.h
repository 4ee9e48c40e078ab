// A thread that runs tasks in the order in which they come.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace plait {

class Worker {
 public:
  // If `lazy`, a task runs only once it, or a later one, is waited for.
  Worker() : Worker(false) {}
  explicit Worker(bool lazy);

  // Returns a function that waits for the task, and throws what it or an earlier one threw.
  std::function<void()> add(std::function<void()> task);

  // Throws what a task threw, without waiting for any.
  void check();

  // Wakes whoever waits. A rank's watchdog takes that for a sign of life.
  void show_progress() { finished_more_.notify_all(); }

 private:
  void wait_for(std::size_t tasks);
  void work(const std::stop_token& stop);

  bool lazy_;
  std::mutex mutex_;
  std::condition_variable_any allowed_more_;
  std::condition_variable finished_more_;
  std::deque<std::function<void()>> tasks_;
  std::size_t added_ = 0;
  std::size_t allowed_ = 0;
  std::size_t finished_ = 0;
  std::exception_ptr failure_;  // of the task after those that finished
  std::jthread thread_;  // last, so that it is joined first; it drops the tasks not yet begun
};

}  // namespace plait
