#include "api/ranks.h"

#include <algorithm>

#include "base/error.h"

namespace plait {
namespace {

constexpr char refused = 'R';
constexpr char failed = 'F';

// Empty if all went well, and otherwise the error's kind followed by its message.
std::string outcome_of(const LocalRanks::Task& task, LocalRank& rank) {
  try {
    task(rank);
    return {};
  } catch (const InputError& error) {
    return text("{}{}", refused, error.what());
  } catch (const std::exception& error) {
    return text("{}{}", failed, error.what());
  }
}

// Who is at another call than rank 0, in words. Empty if none is.
std::string dissent(Transport& transport, const std::string& call) {
  const std::vector<std::string> all = transport.share(call);
  const auto other = std::ranges::find_if(all, [&](const auto& own) { return own != all.front(); });
  if (other == all.end()) return {};
  return text("rank 0 is at {}, and rank {} at {}", all.front(), other - all.begin(), *other);
}

}  // namespace

LocalRanks::LocalRanks(int count, std::function<void(const RankMain&)> start, bool calls_roll)
    : count_(count), calls_roll_(calls_roll), host_([this, start = std::move(start)] {
        std::exception_ptr error;
        try {
          start([this](Device& device, Transport& transport) { serve(device, transport); });
        } catch (...) {
          error = std::current_exception();
        }
        const std::scoped_lock lock(mutex_);
        error_ = error;
        ended_ = true;
        changed_.notify_all();
      }) {}

LocalRanks::~LocalRanks() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void LocalRanks::serve(Device& device, Transport& transport) {
  LocalRank rank{.device = device, .transport = transport};
  std::unique_lock lock(mutex_);
  for (std::int64_t done = 0;; ++done) {
    changed_.wait(lock, [&] { return closing_ || posted_ > done; });
    if (closing_) break;

    lock.unlock();
    try {
      (*task_)(rank);
    } catch (...) {
      lock.lock();
      closing_ = true;
      changed_.notify_all();
      throw;
    }
    lock.lock();
    if (--busy_ == 0) changed_.notify_all();
  }
  lock.unlock();

  // An exception may have ended this process's loop alone. The others' calls are refused until they
  // leave too, and then each can report its own error.
  while (calls_roll_ && !dissent(transport, "the engine's end").empty()) {
  }
}

void LocalRanks::run(const Task& task) {
  if (is_forked()) refuse("the engine's ranks are in the process that made it; call it there");
  std::unique_lock lock(mutex_);
  if (closing_) fail("the engine has ended in an earlier error; make a new one, and resume");
  if (busy_ > 0) refuse("the engine is in use on another thread; make one call at a time");

  task_ = &task;
  busy_ = count_;
  ++posted_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return busy_ == 0 || ended_; });
  if (busy_ == 0) return;

  closing_ = true;
  if (error_) std::rethrow_exception(error_);
  fail("the engine's ranks have ended");
}

void LocalRanks::require_all_at(const std::string& call) {
  if (!calls_roll_) return;
  std::string words;
  run([&](LocalRank& rank) { words = dissent(rank.transport, call); });
  if (!words.empty())
    refuse("{}; all processes must make the same calls, with the same batches", words);
}

void LocalRanks::attempt(const Task& task) {
  std::string outcome;
  run([&](LocalRank& rank) {
    const std::vector<std::string> all = rank.transport.share(outcome_of(task, rank));
    const auto first = std::ranges::find_if_not(all, &std::string::empty);
    if (first != all.end() && (count_ == 1 || rank.leads())) outcome = *first;
  });

  if (outcome.empty()) return;
  if (outcome.front() == refused) refuse("{}", outcome.substr(1));
  fail("{}", outcome.substr(1));
}

}  // namespace plait
