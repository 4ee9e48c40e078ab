// A link that stalls or delivers zeros is found before training.
#include "runtime/link_check.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>

#include "comm/threads.h"
#include "support/messages.h"

namespace plait {
namespace {

using Fault = std::function<void(Buffer received)>;

// Applies `fault` to what this rank receives from one other.
class FaultyGroup final : public Communicator {
 public:
  FaultyGroup(std::unique_ptr<Communicator> real, Fault fault)
      : real_(std::move(real)), fault_(std::move(fault)) {}

  Wait exchange(Buffer outgoing, int to, Buffer incoming, int from) override {
    return [=, this, wait = real_->exchange(outgoing, to, incoming, from)] {
      wait();
      if (from == 0) fault_(incoming);
    };
  }
  Wait all_reduce(std::vector<Buffer> buffers) override { return real_->all_reduce(buffers); }
  Wait reduce_on_servers(std::vector<Buffer> buffers, int servers) override {
    return real_->reduce_on_servers(buffers, servers);
  }
  Wait all_gather(Buffer part, Buffer whole, std::vector<std::int64_t> counts) override {
    return real_->all_gather(part, whole, counts);
  }
  Wait reduce_scatter(Buffer whole, Buffer part, std::vector<std::int64_t> counts) override {
    return real_->reduce_scatter(whole, part, counts);
  }

 private:
  std::unique_ptr<Communicator> real_;
  Fault fault_;
};

class FaultyTransport final : public Transport {
 public:
  FaultyTransport(Transport& real, Fault fault) : real_(real), fault_(std::move(fault)) {}

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  std::vector<std::string> share(const std::string& message) override {
    return real_.share(message);
  }
  std::unique_ptr<Communicator> group(const std::vector<int>& ranks) override {
    return std::make_unique<FaultyGroup>(real_.group(ranks), fault_);
  }

 private:
  Transport& real_;
  Fault fault_;
};

// With the fault on the link from rank 0 to rank 2.
std::string verdict(const Fault& fault, const Timeout& deadline = {}) {
  return message_of<RunError>([&] {
    run_on_threads(3, {}, [&](Device& device, Transport& real) {
      FaultyTransport faulty(real, fault);
      check_links(device, real.rank() == 2 ? faulty : real, 2,
                  real.rank() == 2 ? deadline : Timeout{});
    });
  });
}

TEST(Links, ThatWorkPass) {
  EXPECT_EQ(verdict([](Buffer) {}), "(nothing was thrown)");
}

TEST(Links, ThatDeliverZerosAreNamed) {
  const auto blank = [](Buffer received) {
    std::fill_n(received.data, received.bytes(), std::byte{0});
  };
  EXPECT_TRUE(mentions(verdict(blank), "from rank 0 to rank 2 delivered zeros"));
}

TEST(Links, ThatFlipABitAreNamed) {
  const auto flip = [](Buffer received) { received.data[received.bytes() - 4] ^= std::byte{1}; };
  EXPECT_TRUE(mentions(verdict(flip), "from rank 0 to rank 2 delivered wrong data"));
}

TEST(Links, ThatStallAreGivenUpOn) {
  std::promise<std::string> promise;
  const std::shared_future<std::string> cause = promise.get_future();
  const auto give_up = [&](const std::string& words) {
    if (mentions(words, "from rank 0")) promise.set_value(words);
  };
  verdict([&](Buffer) { cause.wait(); }, {.seconds = 0.05, .give_up = give_up});
  EXPECT_TRUE(mentions(cause.get(), "from rank 0 to rank 2 delivered no test pattern"));
}

}  // namespace
}  // namespace plait
