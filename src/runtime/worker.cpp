#include "runtime/worker.h"

#include <algorithm>
#include <utility>

namespace plait {

Worker::Worker(bool lazy)
    : lazy_(lazy), thread_([this](const std::stop_token& stop) { work(stop); }) {}

std::function<void()> Worker::add(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  const auto done = tasks_.emplace_back(Task{.run = std::move(task)}).done.get_future().share();
  const std::size_t count = ++added_;
  lock.unlock();

  if (!lazy_) allow(count);
  return [this, done, count] {
    allow(count);
    done.get();
  };
}

void Worker::allow(std::size_t tasks) {
  const std::scoped_lock lock(mutex_);
  allowed_ = std::max(allowed_, tasks);
  changed_.notify_one();
}

void Worker::work(const std::stop_token& stop) {
  std::exception_ptr failure;
  for (std::size_t begun = 0;; ++begun) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return begun < allowed_; });
    if (stop.stop_requested()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();

    try {
      if (failure) std::rethrow_exception(failure);
      task.run();
      task.done.set_value();
    } catch (...) {
      failure = std::current_exception();
      task.done.set_exception(failure);
    }
  }
}

}  // namespace plait
