#include "comm/hosts.h"

#include <gtest/gtest.h>

#include <map>
#include <utility>

#include "comm/group.h"
#include "support/device.h"

namespace plait {
namespace {

TEST(Hosts, GetNeighbouringRanksAndKeepRankZero) {
  const HostNames dealt = {"z", "a", "z", "m", "a", "z"};
  std::vector<int> ranks(6);
  for (int rank = 0; rank < 6; ++rank) ranks[rank] = group_by_host(dealt, rank).rank;
  EXPECT_EQ(ranks, (std::vector{0, 3, 1, 5, 4, 2}));
  EXPECT_EQ(group_by_host(dealt, 4).hosts, (HostNames{"z", "z", "z", "a", "a", "m"}));
}

using Traffic = std::map<std::pair<int, int>, Bytes>;  // by sender and receiver

// Moves nothing, but counts what it should.
class CountingGroup final : public Group {
 public:
  CountingGroup(const Device& device, int rank, const HostNames& hosts, Traffic& traffic)
      : Group(device, {0, 1, 2, 3, 4, 5}, rank, hosts), traffic_(traffic) {}

  void abandon() override {}

 private:
  void move(const Round& round) override {
    for (const Message& sent : round.sends) traffic_[{member(), sent.peer}] += sent.buffer.bytes();
  }

  Traffic& traffic_;
};

constexpr std::int64_t count = 600;
constexpr Bytes bytes = count * sizeof(float);

Traffic traffic_of(const HostNames& hosts, const std::function<void(Group&, Buffer)>& transfer) {
  const std::unique_ptr<Device> device = open_device(test_device());
  const Memory memory = device->allocate(bytes);
  Traffic traffic;
  for (int rank = 0; rank < 6; ++rank) {
    CountingGroup group(*device, rank, hosts, traffic);
    transfer(group, {.data = memory.get(), .count = count});
    group.stream().synchronize();
  }
  return traffic;
}

std::map<std::string, Bytes> leaving_each(const HostNames& hosts, const Traffic& traffic) {
  std::map<std::string, Bytes> leaving;
  for (const auto& [link, sent] : traffic) {
    if (hosts[link.first] != hosts[link.second]) leaving[hosts[link.first]] += sent;
  }
  return leaving;
}

// Rank by rank, each host would send 3 times as much.
TEST(Hosts, SendEachElementOverTheNetworkOnce) {
  const HostNames hosts = {"a", "a", "a", "b", "b", "b"};
  const auto leaving = [&](const std::function<void(Group&, Buffer)>& transfer) {
    return leaving_each(hosts, traffic_of(hosts, transfer));
  };
  const auto each = [](Bytes sent) {
    return std::map<std::string, Bytes>{{"a", sent}, {"b", sent}};
  };
  const std::vector<std::int64_t> counts(6, count / 6);
  const auto part = [](Buffer whole) { return Buffer{.data = whole.data, .count = count / 6}; };

  EXPECT_EQ(leaving([](Group& group, Buffer all) { group.all_reduce({&all, 1}); }), each(bytes));
  EXPECT_EQ(leaving([](Group& group, Buffer all) { group.reduce_on_servers({&all, 1}, 1); }),
            each(bytes));
  EXPECT_EQ(leaving([&](Group& group, Buffer all) { group.all_gather(part(all), all, counts); }),
            each(bytes / 2));
  EXPECT_EQ(
      leaving([&](Group& group, Buffer all) { group.reduce_scatter(all, part(all), counts); }),
      each(bytes / 2));
}

TEST(ParameterServers, AreTheOnlyRanksThatTheOthersTalkTo) {
  const Traffic traffic = traffic_of(
      HostNames(6, "a"), [](Group& group, Buffer all) { group.reduce_on_servers({&all, 1}, 2); });

  Traffic expected = {{{0, 3}, bytes}, {{3, 0}, bytes}};
  for (const int server : {0, 3}) {
    for (const int worker : {1, 2, 4, 5}) {
      expected[{worker, server}] = expected[{server, worker}] = bytes / 2;
    }
  }
  EXPECT_EQ(traffic, expected);
}

}  // namespace
}  // namespace plait
