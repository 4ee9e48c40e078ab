// LibTorch has no headers for a c10d back end that runs on a CPU. So these tests use the real
// TCPStore, and a stand-in that accepts only what ProcessGroupNCCL would carry out correctly.
#include "comm/c10d.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"
#include "comm/c10d_store.h"
#include "comm/cases/cases.h"
#include "comm/threads.h"
#include "kernels/cuda/replayer.h"
#include "support/wrapped_cpu.h"

namespace plait {
namespace {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using Tensors = std::vector<at::Tensor>;

// Nothing moves until the wait, so a forgotten one shows.
class LazyWork final : public c10d::Work {
 public:
  explicit LazyWork(std::function<void()> transfer) : transfer_(std::move(transfer)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    transfer_();
    return true;
  }

 private:
  std::function<void()> transfer_;
};

class StrictBackend final : public c10d::Backend {
 public:
  StrictBackend(std::unique_ptr<Communicator> carrier, int member, int size)
      : Backend(member, size), carrier_(std::move(carrier)) {}

  [[nodiscard]] bool supportsCoalescing() const override { return true; }

  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& /*options*/) override {
    std::vector<Buffer> buffers;
    for (const at::Tensor& tensor : tensors) {
      if (tensor.dtype() != tensors.front().dtype()) fail("NCCL coalesces only one type");
      buffers.push_back(term(tensor));
    }
    if (buffers.empty()) fail("NCCL needs a tensor");
    return later([=, this] { carrier_->all_reduce(buffers)(); });
  }

  WorkPointer _allgather_base(at::Tensor& whole, at::Tensor& part,
                              const c10d::AllgatherOptions& /*options*/) override {
    return later([=, this] { carrier_->all_gather(buffer(part), buffer(whole), even(part))(); });
  }

  WorkPointer _reduce_scatter_base(at::Tensor& part, at::Tensor& whole,
                                   const c10d::ReduceScatterOptions& /*options*/) override {
    return later([=, this] { carrier_->reduce_scatter(term(whole), buffer(part), even(part))(); });
  }

  void startCoalescing() override { batch_.emplace(size_); }

  WorkPointer send(Tensors& tensors, int to, int /*tag*/) override {
    batch_.value().at((to - rank_ + size_) % size_).sends.push_back(buffer(tensors.at(0)));
    return {};
  }

  WorkPointer recv(Tensors& tensors, int from, int /*tag*/) override {
    batch_.value().at((rank_ - from + size_) % size_).receives.push_back(buffer(tensors.at(0)));
    return {};
  }

  WorkPointer endCoalescing() override {
    return later([this, batch = std::exchange(batch_, {}).value()] {
      for (int distance = 0; distance < size_; ++distance) shift(batch[distance], distance);
    });
  }

 private:
  // The messages that go a certain distance round the ring of members.
  struct Shift {
    std::vector<Buffer> sends;
    std::vector<Buffer> receives;
  };

  void shift(const Shift& messages, int distance) {
    const auto& [sends, receives] = messages;
    for (std::size_t i = 0; i < std::max(sends.size(), receives.size()); ++i) {
      const int to = i < sends.size() ? (rank_ + distance) % size_ : no_peer;
      const int from = i < receives.size() ? (rank_ - distance + size_) % size_ : no_peer;
      carrier_->exchange(to == no_peer ? Buffer() : sends[i], to,
                         from == no_peer ? Buffer() : receives[i], from)();
    }
  }

  static WorkPointer later(std::function<void()> transfer) {
    return c10::make_intrusive<LazyWork>(std::move(transfer));
  }

  static Buffer buffer(const at::Tensor& tensor) {
    if (tensor.numel() == 0) fail("an empty tensor has no address to give NCCL");
    const DType half = tensor.scalar_type() == at::kHalf ? DType::fp16 : DType::bf16;
    return {.data = static_cast<std::byte*>(tensor.data_ptr()),
            .count = tensor.numel(),
            .dtype = tensor.scalar_type() == at::kFloat ? DType::fp32 : half};
  }

  [[nodiscard]] Buffer term(const at::Tensor& tensor) const {
    if (tensor.scalar_type() != at::kFloat && size_ > 2) fail("NCCL would round more than once");
    return buffer(tensor);
  }

  [[nodiscard]] std::vector<std::int64_t> even(const at::Tensor& part) const {
    std::vector<std::int64_t> counts(size_, part.numel());
    return counts;
  }

  std::unique_ptr<Communicator> carrier_;
  std::optional<std::vector<Shift>> batch_;  // by distance
};

// A CPU that claims to be a GPU, and so takes the paths that a GPU does. Like one, it holds kernels
// back until its stream is needed for something else.
class PretendGpu : public WrappedCpu {
 public:
  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cuda; }
  [[nodiscard]] std::unique_ptr<Device> side_stream() const override {
    return std::make_unique<PretendGpu>();
  }

  void run(std::string_view op, const Call& call) override {
    held_.push_back({std::string(op), call.attributes, call.inputs, call.outputs});
  }

  void flush() override {
    for (const fused::HeldCall& held : std::exchange(held_, {})) {
      WrappedCpu::run(held.op, held.call());
    }
  }

  void copy(const StridedCopy& copy) override {
    flush();
    WrappedCpu::copy(copy);
  }

  Event record() override {
    flush();
    return {};
  }

  void synchronize() override { flush(); }

 private:
  std::vector<fused::HeldCall> held_;
};

// Neither it nor any of its streams finishes its work.
class FaultyGpu final : public PretendGpu {
 public:
  [[nodiscard]] std::unique_ptr<Device> side_stream() const override {
    return std::make_unique<FaultyGpu>();
  }
  void synchronize() override { fail("an illegal memory access was encountered"); }
};

// As NCCL's may, an abort ends only once those of the rank's other groups have begun.
class EntangledBackend final : public c10d::Backend {
 public:
  explicit EntangledBackend(std::atomic<int>& running) : Backend(0, 1), running_(running) {
    ++running_;
  }

  void abort() override {
    --running_;
    for (int tries = 0; running_ > 0 && tries < 3000; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_EQ(running_, 0) << "this abort would never end";
  }

  void shutdown() override { ADD_FAILURE() << "this would wait for transfers that never end"; }

 private:
  std::atomic<int>& running_;
};

// Its end waits for a member that has not come, as long as the test lets it.
class StuckBackend final : public c10d::Backend {
 public:
  explicit StuckBackend(std::shared_future<void> freed) : Backend(0, 1), freed_(std::move(freed)) {}

  void shutdown() override {
    EXPECT_EQ(freed_.wait_for(std::chrono::minutes(2)), std::future_status::ready);
  }

 private:
  std::shared_future<void> freed_;
};

// As NCCL does while it waits for other members, it sleeps at its start, first transfer and end.
class SleepyBackend final : public c10d::Backend {
 public:
  SleepyBackend() : Backend(0, 2) { sleep(); }

  WorkPointer allreduce_coalesced(Tensors& /*tensors*/,
                                  const c10d::AllreduceCoalescedOptions& /*options*/) override {
    sleep();
    return {};
  }

  void shutdown() override { sleep(); }

 private:
  static void sleep() { std::this_thread::sleep_for(std::chrono::milliseconds(1500)); }
};

c10::Stream cpu_stream(const Device& /*device*/) {
  return c10::Stream(c10::Stream::DEFAULT, at::kCPU);
}

std::unique_ptr<Transport> open_strict(Device& device, Transport& carrier,
                                       const StoreServer& server, const Timeout& timeout,
                                       const std::string& host = host_name()) {
  const auto open_backend = [&carrier](const c10::intrusive_ptr<c10d::Store>& store,
                                       const std::vector<int>& ranks, int member) {
    // NCCL passes a group's identity through the store, which no other group may have written to.
    if (member == 0) {
      EXPECT_FALSE(store->check({"identity"}));
      store->set("identity", std::string("set"));
    }
    store->wait({"identity"});
    return c10::make_intrusive<StrictBackend>(carrier.group(ranks), member, ranks.size());
  };
  return open_c10d_transport(device, {.rank = carrier.rank(),
                                      .ranks = carrier.size(),
                                      .store = server.address,
                                      .timeout = timeout,
                                      .host = host,
                                      .groups_by_host = true,
                                      .open_backend = open_backend,
                                      .stream_of = cpu_stream});
}

void run_cases(int ranks, bool as_gpu, int ranks_per_host = 8) {
  // A rank that fails leaves the others waiting in the store, so the whole program ends.
  const auto give_up = [](const std::string& cause) {
    ADD_FAILURE() << cause;
    std::abort();
  };
  const StoreServer server = serve_store({});
  run_on_threads(ranks, {}, [&](Device& cpu, Transport& carrier) {
    PretendGpu gpu;
    Device& device = as_gpu ? gpu : cpu;
    const auto transport = open_strict(device, carrier, server, {.seconds = 60, .give_up = give_up},
                                       std::to_string(carrier.rank() / ranks_per_host));
    try {
      run_transport_cases(device, *transport);
    } catch (const std::exception& error) {
      give_up(text("{} ranks: {}", ranks, error.what()));
    }
  });
}

TEST(C10d, PassesTheTransportCasesOnWorkerThreads) {
  for (const int ranks : {1, 2, 3}) run_cases(ranks, /*as_gpu=*/false);
}

TEST(C10d, PassesTheTransportCasesOnSideStreams) {
  for (const int ranks : {1, 2, 5}) run_cases(ranks, /*as_gpu=*/true);
  run_cases(3, /*as_gpu=*/true, /*ranks_per_host=*/2);
}

TEST(C10d, LetsAFaultOfTheGpuOutThroughAllGroups) {
  const StoreServer server = serve_store({});
  std::atomic<int> running = 0;
  const auto train = [&] {
    FaultyGpu gpu;
    const auto open_backend = [&](auto&&...) {
      return c10::make_intrusive<EntangledBackend>(running);
    };
    const auto transport = open_c10d_transport(
        gpu, {.store = server.address, .open_backend = open_backend, .stream_of = cpu_stream});
    const std::array groups = {transport->group({0}), transport->group({0}), transport->group({0})};
    EXPECT_EQ(running, 3);
    gpu.synchronize();
  };
  EXPECT_THROW(train(), RunError);
  EXPECT_EQ(running, 0);
}

TEST(C10d, LeavesAGroupWhoseOtherMembersStay) {
  const StoreServer server = serve_store({});
  std::promise<void> freed;
  const auto open_backend = [&](auto&&...) {
    return c10::make_intrusive<StuckBackend>(freed.get_future());
  };
  PretendGpu gpu;
  const auto transport = open_c10d_transport(
      gpu, {.store = server.address, .open_backend = open_backend, .stream_of = cpu_stream});
  transport->group({0}).reset();
  freed.set_value();
}

TEST(C10d, BlamesNoRankThatSleepsInTheBackEnd) {
  const StoreServer server = serve_store({});
  run_on_threads(2, {}, [&](Device& /*cpu*/, Transport& carrier) {
    PretendGpu gpu;
    const Timeout timeout{.seconds = 1,
                          .give_up = [](const std::string& cause) { ADD_FAILURE() << cause; },
                          .standstill_seconds = 60};
    const auto transport = open_c10d_transport(
        gpu, {.rank = carrier.rank(),
              .ranks = 2,
              .store = server.address,
              .timeout = timeout,
              .open_backend = [](auto&&...) { return c10::make_intrusive<SleepyBackend>(); },
              .stream_of = cpu_stream});
    const Array array(gpu, {1});
    transport->group({0, 1})->all_reduce({array.buffer()})();
  });
}

TEST(C10d, StartsAgainInTheStoreOfEarlierJobs) {
  const StoreServer server = serve_store({});
  for (int attempt = 0; attempt < 3; ++attempt) {
    run_on_threads(3, {}, [&](Device& device, Transport& carrier) {
      const auto transport = open_strict(device, carrier, server, {});
      const std::string message = std::to_string(attempt);
      EXPECT_EQ(transport->share(message), std::vector(3, message));
      transport->group({0, 1, 2});  // which expects its part of the store to be empty
    });

    // A rank that died while it waited for the others.
    connect_to_store(server.address, "entrance", {})->add("tickets", 1);
  }
}

TEST(C10d, RenumbersRanksByHost) {
  const StoreServer server = serve_store({});
  run_on_threads(4, {}, [&](Device& device, Transport& carrier) {
    const std::string host = carrier.rank() % 2 == 0 ? "even" : "odd";
    const auto transport = open_strict(device, carrier, server, {}, host);
    EXPECT_EQ(transport->share(std::to_string(carrier.rank())),
              (std::vector<std::string>{"0", "2", "1", "3"}));
  });
}

TEST(C10d, NamesTheRankThatSendsNoPulse) {
  std::promise<std::string> cause;
  const std::shared_future<std::string> given_up = cause.get_future();
  const StoreServer server = serve_store({});

  run_on_threads(3, {}, [&](Device& device, Transport& carrier) {
    Timeout timeout = {.seconds = 1, .give_up = [](const std::string&) {}};
    if (carrier.rank() == 0)
      timeout.give_up = [&](const std::string& why) { cause.set_value(why); };
    if (carrier.rank() == 2) timeout.give_up = nullptr;

    const auto transport = open_strict(device, carrier, server, timeout);
    if (carrier.rank() == 2) given_up.wait();
    transport->share("");
  });
  EXPECT_TRUE(given_up.get().starts_with("rank 2 has been silent")) << given_up.get();
}

}  // namespace
}  // namespace plait
