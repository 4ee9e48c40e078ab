#include "comm/threads.h"

#include <algorithm>
#include <exception>
#include <set>
#include <thread>

#include "base/error.h"
#include "comm/background.h"
#include "comm/meeting.h"
#include "comm/watchdog.h"
#include "comm/whereabouts.h"

namespace plait {
namespace {

struct World : ThreadWorld {
  explicit World(const HostNames& names)
      : ThreadWorld(names), arriving(names.size()), pulses(names.size(), idle_pulse()) {}

  std::exception_ptr first_error;

  // For `share`. `shared` cannot change again before every rank has read it and come back.
  std::vector<std::string> arriving;
  std::vector<std::string> shared;
  int arrived = 0;
  std::int64_t shares = 0;

  std::vector<Pulse> pulses;  // by sender
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(World& world, int rank, Device& device, const Timeout& timeout)
      : world_(world),
        rank_(rank),
        device_(device),
        watchdog_(start_watchdog(rank, world.hosts, *activity_, pulse_line(), timeout)) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return static_cast<int>(world_.wakeups.size()); }

  std::unique_ptr<Communicator> group(const std::vector<int>& ranks) override {
    return on_worker_thread(join_meeting(world_, device_, ranks, rank_, formed_[ranks]++), device_,
                            activity_);
  }

  std::vector<std::string> share(const std::string& message) override {
    const RankActivity::Waiting waiting(*activity_);
    std::unique_lock lock(world_.mutex);
    const std::int64_t before = world_.shares;
    world_.arriving[rank_] = message;
    if (++world_.arrived == size()) {
      world_.shared = world_.arriving;
      world_.arrived = 0;
      ++world_.shares;
      world_.wake_all();
    }

    while (world_.shares == before) {
      if (const auto gone = std::find(world_.ended.begin(), world_.ended.end(), true);
          gone != world_.ended.end()) {
        --world_.arrived;
        if (!world_.failure.empty()) fail("{}", world_.failure);
        fail("rank {} ended while the others wait for its message", gone - world_.ended.begin());
      }
      world_.wakeups[rank_].wait(lock);
    }
    return world_.shared;
  }

 private:
  PulseLine pulse_line() {
    return {.send =
                [this](const Pulse& pulse) {
                  const std::scoped_lock lock(world_.mutex);
                  world_.pulses[rank_] = pulse;
                },
            // A thread cannot stop on its own, so its last pulse stands until the next.
            .receive =
                [this](int from) {
                  const std::scoped_lock lock(world_.mutex);
                  return world_.ended[from] ? idle_pulse() : world_.pulses[from];
                }};
  }

  World& world_;
  int rank_;
  Device& device_;
  std::map<std::vector<int>, int> formed_;
  std::shared_ptr<RankActivity> activity_ = std::make_shared<RankActivity>();
  std::jthread watchdog_;
};

// `error` is null if the rank returned.
void end_rank(World& world, int rank, const std::exception_ptr& error) {
  const std::scoped_lock lock(world.mutex);
  world.ended[rank] = true;
  if (error && !world.first_error) {
    world.first_error = error;
    world.failure = text("rank {} has failed", rank);
  }
  world.wake_all();
}

// The exception being handled, as `run_on_threads` throws it.
std::exception_ptr blame(int rank, int ranks) {
  try {
    throw;
  } catch (const InputError&) {
    return std::current_exception();
  } catch (const std::exception& error) {
    return std::make_exception_ptr(RunError(
        ranks > 1 ? text("rank {}: {}{}", rank, error.what(), own_postmark()) : error.what()));
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

void run_on_threads(int ranks, const DeviceOptions& device, const RankMain& main,
                    const Timeout& timeout) {
  if (ranks < 1) refuse("a job needs at least one rank, not {}", ranks);
  run_on_threads(HostNames(ranks, host_name()), device, main, timeout);
}

void run_on_threads(const HostNames& hosts, const DeviceOptions& device, const RankMain& main,
                    const Timeout& timeout) {
  const auto ranks = static_cast<int>(hosts.size());
  const int gpus = device.kind == DeviceKind::cuda ? cuda_device_count() : 0;
  const auto index_of = [&](int rank) {
    return gpus > 0 ? (device.index + rank) % gpus : device.index;
  };
  std::set<int> used;
  for (int rank = 0; rank < ranks; ++rank) used.insert(index_of(rank));
  if (used.size() > 1) connect_gpus(used);

  World world(hosts);
  const auto run_rank = [&](int rank) {
    try {
      note_task({});
      DeviceOptions options = device;
      options.index = index_of(rank);
      const std::unique_ptr<Device> own = open_device(options);
      ThreadTransport transport(world, rank, *own, timeout);
      main(*own, transport);
      end_rank(world, rank, nullptr);
    } catch (...) {
      end_rank(world, rank, blame(rank, ranks));
    }
  };

  std::vector<std::jthread> threads;
  for (int rank = 1; rank < ranks; ++rank) {
    try {
      threads.emplace_back(run_rank, rank);
    } catch (...) {
      end_rank(world, rank, blame(rank, ranks));
    }
  }
  run_rank(0);
  threads.clear();

  if (world.first_error) std::rethrow_exception(world.first_error);
}

}  // namespace plait
