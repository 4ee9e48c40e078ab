// A thread that runs tasks in the order in which they come.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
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

 private:
  struct Task {
    std::function<void()> run;
    std::promise<void> done;
  };

  void allow(std::size_t tasks);
  void work(const std::stop_token& stop);

  bool lazy_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Task> tasks_;
  std::size_t added_ = 0;
  std::size_t allowed_ = 0;
  std::jthread thread_;  // last, so that it is joined first; it drops the tasks not yet begun
};

}  // namespace plait
