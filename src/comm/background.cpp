#include "comm/background.h"

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

using Transfer = std::function<void(Group&)>;

void check_summable(Buffer buffer) {
  if (buffer.dtype == DType::int64) fail("ranks can sum only floating-point buffers, not int64");
}

// Checks each call on the rank's thread, where a mistake is easiest to trace, and starts it.
class GroupCommunicator : public Communicator {
 public:
  GroupCommunicator(std::unique_ptr<Group> group, Device& device)
      : group_(std::move(group)), device_(device) {}

  Wait all_reduce(std::vector<Buffer> buffers) override {
    std::ranges::for_each(buffers, check_summable);
    return start([buffers = std::move(buffers)](Group& group) { group.all_reduce(buffers); });
  }

  Wait reduce_on_servers(std::vector<Buffer> buffers, int servers) override {
    std::ranges::for_each(buffers, check_summable);
    if (servers < 1 || servers > group_->size()) {
      fail("a group of {} cannot have {} parameter servers", group_->size(), servers);
    }
    return start([=, buffers = std::move(buffers)](Group& group) {
      group.reduce_on_servers(buffers, servers);
    });
  }

  Wait all_gather(Buffer part, Buffer whole, std::vector<std::int64_t> counts) override {
    check_parts("all-gather", whole, part, counts);
    return start(
        [=, counts = std::move(counts)](Group& group) { group.all_gather(part, whole, counts); });
  }

  Wait reduce_scatter(Buffer whole, Buffer part, std::vector<std::int64_t> counts) override {
    check_summable(whole);
    check_parts("reduce-scatter", whole, part, counts);
    return start([=, counts = std::move(counts)](Group& group) {
      group.reduce_scatter(whole, part, counts);
    });
  }

  Wait exchange(Buffer outgoing, int to, Buffer incoming, int from) override {
    if (std::min(to, from) < no_peer || std::max(to, from) >= group_->size()) {
      fail("exchange: a group of {} cannot send to member {} and receive from member {}",
           group_->size(), to, from);
    }
    const bool with_itself = to == group_->member() || from == group_->member();
    if (with_itself && (to != from || outgoing.bytes() != incoming.bytes())) {
      fail("exchange: what member {} sends to itself is not what it receives", group_->member());
    }
    return start([=](Group& group) { group.exchange(outgoing, to, incoming, from); });
  }

 protected:
  std::unique_ptr<Group> group_;
  Device& device_;

 private:
  virtual Wait start(Transfer transfer) = 0;

  void check_parts(std::string_view transfer, Buffer whole, Buffer part,
                   const std::vector<std::int64_t>& counts) const {
    if (std::ssize(counts) != group_->size() || std::ranges::min(counts) < 0 ||
        std::reduce(counts.begin(), counts.end()) != whole.count ||
        counts[group_->member()] != part.count || part.dtype != whole.dtype) {
      fail("{}: the counts for a group of {} do not fit a whole of {} {} and a part of {} {}",
           transfer, group_->size(), whole.count, name_of(whole.dtype), part.count,
           name_of(part.dtype));
    }
  }
};

class WorkerCommunicator final : public GroupCommunicator {
 public:
  WorkerCommunicator(std::unique_ptr<Group> group, Device& device,
                     std::shared_ptr<RankActivity> activity)
      : GroupCommunicator(std::move(group), device),
        activity_(std::move(activity)),
        worker_([this](const std::stop_token& stop) { work(stop); }) {}

  ~WorkerCommunicator() override {
    worker_.request_stop();
    group_->abandon();
  }

 private:
  struct Task {
    Transfer transfer;
    Event ready;
    std::promise<void> done;
  };

  Wait start(Transfer transfer) override {
    Task task = {.transfer = std::move(transfer), .ready = device_.record()};
    Wait wait = [done = task.done.get_future().share(), activity = activity_] {
      const RankActivity::Waiting waiting(*activity);
      done.get();
    };
    {
      const std::scoped_lock lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    queued_.notify_one();
    return wait;
  }

  void work(const std::stop_token& stop) {
    // After one failure the members are out of step, so all later transfers fail with it.
    std::exception_ptr failure;
    std::unique_lock lock(mutex_);
    while (queued_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();

      if (!failure) failure = perform(task, stop);
      if (failure) {
        task.done.set_exception(failure);
      } else {
        task.done.set_value();
      }
      lock.lock();
    }
  }

  std::exception_ptr perform(const Task& task, const std::stop_token& stop) {
    try {
      if (stop.stop_requested()) fail("a transfer was dropped, because its group was closed");
      group_->stream().wait(task.ready);
      task.transfer(*group_);
      group_->stream().synchronize();
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  std::shared_ptr<RankActivity> activity_;
  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<Task> tasks_;
  std::jthread worker_;  // last, so that it is joined first
};

class StreamCommunicator final : public GroupCommunicator {
 public:
  StreamCommunicator(std::unique_ptr<Group> group, Device& device,
                     std::shared_ptr<RankActivity> activity)
      : GroupCommunicator(std::move(group), device), activity_(std::move(activity)) {}

  ~StreamCommunicator() override {
    const RankActivity::Waiting for_the_others_to_leave(*activity_);
    group_.reset();
  }

 private:
  Wait start(Transfer transfer) override {
    group_->stream().wait(device_.record());
    const RankActivity::Waiting for_new_peers_to_connect(*activity_);
    transfer(*group_);
    return [&device = device_, done = group_->stream().record()] { device.wait(done); };
  }

  std::shared_ptr<RankActivity> activity_;
};

}  // namespace

std::unique_ptr<Communicator> on_worker_thread(std::unique_ptr<Group> group, Device& device,
                                               std::shared_ptr<RankActivity> activity) {
  return std::make_unique<WorkerCommunicator>(std::move(group), device, std::move(activity));
}

std::unique_ptr<Communicator> on_side_stream(std::unique_ptr<Group> group, Device& device,
                                             std::shared_ptr<RankActivity> activity) {
  return std::make_unique<StreamCommunicator>(std::move(group), device, std::move(activity));
}

}  // namespace plait
