#include "runtime/worker.h"

#include <algorithm>
#include <utility>

namespace plait {

Worker::Worker(bool lazy)
    : lazy_(lazy), thread_([this](const std::stop_token& stop) { work(stop); }) {}

std::function<void()> Worker::add(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  ++added_;
  if (!lazy_) {
    allowed_ = added_;
    allowed_more_.notify_one();
  }
  return [this, count = added_] { wait_for(count); };
}

void Worker::check() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Worker::wait_for(std::size_t tasks) {
  std::unique_lock lock(mutex_);
  allowed_ = std::max(allowed_, tasks);
  allowed_more_.notify_one();
  finished_more_.wait(lock, [&] { return finished_ >= tasks || failure_; });
  if (finished_ < tasks) std::rethrow_exception(failure_);
}

void Worker::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!failure_ && allowed_more_.wait(lock, stop, [&] { return finished_ < allowed_; }) &&
         !stop.stop_requested()) {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();

    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }

    lock.lock();
    failure_ = failure;
    finished_ += failure ? 0 : 1;
    finished_more_.notify_all();
  }
}

}  // namespace plait
