#include "comm/threads.h"

#include <gtest/gtest.h>

#include <future>
#include <latch>
#include <numeric>
#include <thread>

#include "base/error.h"
#include "comm/cases/cases.h"
#include "comm/whereabouts.h"
#include "support/device.h"
#include "support/messages.h"

namespace plait {
namespace {

using Values = std::vector<float>;

void run(int ranks, const RankMain& main, const Timeout& timeout = {}) {
  run_on_threads(ranks, test_device(), main, timeout);
}

template <typename Error = RunError>
std::string error_of(int ranks, const RankMain& main) {
  return message_of<Error>([&] { run(ranks, main); });
}

void sum(Device& device, Transport& transport, std::size_t count) {
  const Array array(device, Values(count, 1));
  transport.group(all_ranks(transport))->all_reduce({array.buffer()})();
}

TEST(Threads, PassTheTransportCases) {
  for (const int ranks : {1, 2, 3, 4, 5}) {
    EXPECT_NO_THROW(run(ranks, run_transport_cases)) << ranks << " ranks";
  }
}

TEST(Threads, PassTheTransportCasesAsIfOnSeveralHosts) {
  for (const HostNames& hosts : {HostNames{"a", "a", "b", "b"}, {"a", "b", "a", "c", "a"}}) {
    EXPECT_NO_THROW(run_on_threads(hosts, test_device(), run_transport_cases)) << hosts.size();
  }
}

TEST(Threads, SumOverHostsInSeveralRounds) {
  run_on_threads({"a", "a", "b"}, test_device(), [](Device& device, Transport& transport) {
    Values values((1 << 20) + 1009);
    std::iota(values.begin(), values.end(), 0);
    const Array array(device, values);
    transport.group(all_ranks(transport))->all_reduce({array.buffer()})();
    for (float& value : values) value *= 3;
    EXPECT_TRUE(array.values() == values);
  });
}

// In bf16, 256 + 1 is 256. Each rank in turn holds the large term.
TEST(Threads, RoundABf16SumOnce) {
  const HostNames several = {"a", "a", "b", "b", "c", "c", "d", "d", "e"};
  for (const HostNames& hosts : {HostNames(9), HostNames(17), several}) {
    run_on_threads(hosts, test_device(), [](Device& device, Transport& transport) {
      const int ranks = transport.size();
      Values values(ranks, 1);
      values[transport.rank()] = 256;
      const Array array(device, values, DType::bf16);
      const Array served(device, values, DType::bf16);
      const auto group = transport.group(all_ranks(transport));
      group->all_reduce({array.buffer()})();
      group->reduce_on_servers({served.buffer()}, 2)();
      EXPECT_EQ(array.values(), Values(ranks, ranks == 9 ? 264 : 272));
      EXPECT_EQ(served.values(), array.values());
    });
  }
}

TEST(Threads, MoveDataBeforeTheSenderWaits) {
  std::latch received(1);
  run(2, [&](Device& device, Transport& transport) {
    const Array array(device, Values(7, transport.rank() == 0 ? 3 : 0));
    const auto group = transport.group({0, 1});
    if (transport.rank() == 0) {
      const Wait sent = group->exchange(array.buffer(), 1, {}, no_peer);
      received.wait();
      sent();
    } else {
      group->exchange({}, no_peer, array.buffer(), 0)();
      received.count_down();
    }
    EXPECT_EQ(array.values(), Values(7, 3));
  });
}

TEST(Threads, ThrowTheFirstErrorAgain) {
  const auto with_rank_two = [](const std::function<void()>& failure) {
    return [=](Device& device, Transport& transport) {
      const Array array(device, Values(100'003, 1));
      const auto group = transport.group(all_ranks(transport));
      const Wait first = group->all_reduce({array.buffer()});
      note_task("step 5");
      if (transport.rank() == 2) failure();
      if (transport.rank() == 3) transport.share("");
      group->all_reduce({array.buffer()})();
    };
  };
  for (int attempt = 0; attempt < 10; ++attempt) {
    EXPECT_EQ(error_of<InputError>(4, with_rank_two([] { refuse("bad row"); })), "bad row");
    EXPECT_EQ(error_of(4, with_rank_two([] { throw std::logic_error("odd"); })),
              "rank 2: odd [host " + host_name() + ", step 5]");
  }
}

TEST(Threads, NameARankThatLeavesEarly) {
  const std::string in_sum = error_of(3, [](Device& device, Transport& transport) {
    if (transport.rank() != 1) sum(device, transport, 9);
  });
  EXPECT_TRUE(mentions(in_sum, "rank 1 left its group without taking part in an all-reduce"));

  const std::string in_share = error_of(2, [](Device& /*device*/, Transport& transport) {
    if (transport.rank() == 0) transport.share("");
  });
  EXPECT_TRUE(mentions(in_share, "rank 1 ended"));
}

TEST(Threads, RejectTransfersThatDoNotMatch) {
  using Call = std::function<Wait(Communicator&, Buffer, int peer)>;
  const auto pair = [](const Call& first, const Call& second) {
    return error_of(2, [&](Device& device, Transport& transport) {
      const Array array(device, Values(8, 1));
      const int peer = 1 - transport.rank();
      (peer == 1 ? first : second)(*transport.group({0, 1}), array.buffer(), peer)();
    });
  };
  const Call reduce = [](Communicator& group, Buffer all, int) { return group.all_reduce({all}); };
  const Call gather = [](Communicator& group, Buffer all, int) {
    return group.all_gather({.data = all.data, .count = 4}, all, {4, 4});
  };
  const Call send = [](Communicator& group, Buffer all, int peer) {
    return group.exchange(all, peer, {}, no_peer);
  };
  const auto receive = [](std::int64_t count, DType dtype) -> Call {
    return [=](Communicator& group, Buffer all, int peer) {
      return group.exchange({}, no_peer, {.data = all.data, .count = count, .dtype = dtype}, peer);
    };
  };

  EXPECT_TRUE(mentions(pair(reduce, gather), "transfers do not match"));
  EXPECT_TRUE(mentions(pair(send, send), "each waits for the other"));
  EXPECT_TRUE(
      mentions(pair(send, receive(7, DType::fp32)), "sends 8 fp32 in an exchange, but rank 1"));
  EXPECT_TRUE(mentions(pair(send, receive(8, DType::bf16)), "expects 8 bf16"));
  EXPECT_EQ(pair(send, receive(8, DType::fp32)), "(nothing was thrown)");
}

TEST(Threads, RejectCallsThatMakeNoSense) {
  run(1, [](Device& device, Transport& transport) {
    const Array array(device, Values(8, 1));
    const Buffer all = array.buffer();
    const auto group = transport.group({0});
    EXPECT_THROW(group->all_gather(all, all, {7}), RunError);
    EXPECT_THROW(group->reduce_scatter(all, all, {4, 4}), RunError);
    EXPECT_THROW(group->exchange(all, 1, {}, no_peer), RunError);
    EXPECT_THROW(group->exchange(all, 0, {}, no_peer), RunError);
    EXPECT_THROW(group->all_reduce({{.data = all.data, .count = 4, .dtype = DType::int64}}),
                 RunError);
    EXPECT_THROW(group->reduce_on_servers({all}, 2), RunError);
    EXPECT_THROW(transport.group({1}), RunError);
    EXPECT_THROW(transport.group({0, 0}), RunError);
  });
}

TEST(Threads, LeaveABufferAloneOnceItsGroupIsGone) {
  run(2, [](Device& device, Transport& transport) {
    const Array array(device, Values(5, static_cast<float>(transport.rank())));
    auto group = transport.group({0, 1});
    Wait wait;
    if (transport.rank() == 0) {
      wait = group->exchange({}, no_peer, array.buffer(), 1);
      transport.share("");
      group.reset();
      transport.share("");
    } else {
      transport.share("");
      transport.share("");
      wait = group->exchange(array.buffer(), 0, {}, no_peer);
    }
    EXPECT_THROW(wait(), RunError);
    transport.share("");
    EXPECT_EQ(array.values(), Values(5, static_cast<float>(transport.rank())));
  });
}

TEST(Threads, GiveUpWhenAllRanksWaitForEachOther) {
  std::promise<std::string> cause;
  const std::shared_future<std::string> given_up = cause.get_future();
  const Timeout timeout = {.seconds = 0.2,
                           .give_up = [&](const std::string& why) { cause.set_value(why); }};
  const RankMain main = [&](Device& device, Transport& transport) {
    const Array array(device, Values(5, 1));
    const auto first = transport.group({0, 1});
    const auto second = transport.group({0, 1});
    Communicator& mine = transport.rank() == 0 ? *first : *second;
    Communicator& other = transport.rank() == 0 ? *second : *first;

    // A real job would have ended. This one is set free by the sends that it lacks.
    const Wait stuck = mine.exchange({}, no_peer, array.buffer(), 1 - transport.rank());
    const Array late(device, Values(5, 1));
    std::future<Wait> sent = std::async([&] {
      given_up.wait();
      return other.exchange(late.buffer(), 1 - transport.rank(), {}, no_peer);
    });
    note_instruction(text("wait {}", transport.rank()));
    stuck();
    sent.get()();
  };
  run(2, main, timeout);
  EXPECT_TRUE(mentions(given_up.get(), "all ranks have waited for each other"));
  EXPECT_TRUE(mentions(given_up.get(), "instruction `wait 0`]; rank 1 [host "));
}

TEST(Whereabouts, AreNeverReadHalfWritten) {
  Whereabouts whereabouts;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int turn = 0; !stop.stop_requested(); turn = (turn + 1) % 7) {
      whereabouts.write(std::string(40 * turn, static_cast<char>('a' + turn)));
      std::this_thread::yield();
    }
  });
  for (int read = 0; read < 200;) {
    const std::string line = whereabouts.read();
    std::this_thread::yield();
    if (line.empty()) continue;
    ++read;
    const std::size_t length = 40 * (line[0] - 'a');
    ASSERT_EQ(line, std::string(std::min(length, Whereabouts::longest), line[0]));
  }
}

}  // namespace
}  // namespace plait
