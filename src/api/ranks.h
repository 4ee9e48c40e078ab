// The ranks that live in this process, each on a thread of its own that waits for work. Their
// streams and thread counts thus never touch the caller's.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "comm/threads.h"
#include "runtime/executor.h"

namespace plait {

struct LocalRank {
  Device& device;
  Transport& transport;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<Communicator> everyone;  // formed on first use

  [[nodiscard]] bool leads() const { return transport.rank() == 0; }
};

class LocalRanks {
 public:
  using Task = std::function<void(LocalRank&)>;

  // `start` runs its argument as each of `count` ranks, and returns when they have. With
  // `calls_roll`, the other processes' calls are compared with this one's.
  LocalRanks(int count, std::function<void(const RankMain&)> start, bool calls_roll = false);
  LocalRanks(const LocalRanks&) = delete;
  LocalRanks& operator=(const LocalRanks&) = delete;
  ~LocalRanks();

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] bool calls_roll() const { return calls_roll_; }
  [[nodiscard]] bool is_forked() const { return process_ != ::getpid(); }

  // For a task in which the ranks talk. An error ends them for good, as some may be in
  // mid-transfer.
  void run(const Task& task);

  // For a task that each rank does alone, such as writing a file. All processes wait for all, and
  // then throw the first rank's error if there is one. The ranks live on.
  void attempt(const Task& task);

  // Refuses in all processes unless all are at this call. The ranks live on.
  void require_all_at(const std::string& call);

 private:
  void serve(Device& device, Transport& transport);

  pid_t process_ = ::getpid();
  int count_;
  bool calls_roll_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* task_ = nullptr;
  std::int64_t posted_ = 0;
  int busy_ = 0;
  bool closing_ = false;
  bool ended_ = false;
  std::exception_ptr error_;
  std::jthread host_;
};

}  // namespace plait
