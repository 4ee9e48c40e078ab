// One member's side of a group's transfers, as steps on a stream. A transport supplies `move`, and
// the collectives are built on that: each member sums one share and hands it to the others. Where
// a host has several members, one of them deals with the share's owner for all, so the share
// crosses the network once for each host.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "comm/hosts.h"
#include "comm/sum.h"
#include "kernels/device.h"

namespace plait {

struct Message {
  Buffer buffer;
  int peer = no_peer;  // another member
};

// Messages that travel at once. Between two members, sends and receives pair up in order.
struct Round {
  std::string transfer;  // what they belong to, in the same words on every member
  std::vector<Message> sends;
  std::vector<Message> receives;
};

class Group {
 public:
  // `ranks` must ascend, be among those of `hosts`, and include `rank`.
  Group(const Device& device, std::vector<int> ranks, int rank, const HostNames& hosts);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  [[nodiscard]] int member() const { return member_; }
  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int rank_of(int member) const { return ranks_[member]; }
  [[nodiscard]] Device& stream() const { return *stream_; }

  // As in Communicator. The result is there for later work on `stream`.
  virtual void all_reduce(std::span<const Buffer> buffers);
  virtual void all_gather(Buffer part, Buffer whole, std::span<const std::int64_t> counts);
  virtual void reduce_scatter(Buffer whole, Buffer part, std::span<const std::int64_t> counts);
  void reduce_on_servers(std::span<const Buffer> buffers, int servers);
  void exchange(Buffer outgoing, int to, Buffer incoming, int from);

  // Called from another thread: makes `move` let go of its buffers and throw, now and from now on.
  virtual void abandon() = 0;

 private:
  // Delivers the round, after the work queued on `stream` and before any that follows.
  virtual void move(const Round& round) = 0;

  // One member's share of a sum. It has several pieces if it spans several buffers.
  using Share = std::vector<Buffer>;

  // The two rounds in which shares spread: from their owners to the delegates, and on from those.
  struct Spreading {
    Round to_delegates;
    Round within_teams;
  };

  // Each of the `members` holds a term that is shaped like `own`.
  struct Sum {
    Buffer own;
    std::vector<int> members;
    Buffer total;
  };

  [[nodiscard]] std::int64_t longest_share() const;

  // An all-reduce in which so many members have shares.
  void sum_everywhere(std::span<const Buffer> buffers, int owners, const std::string& kind);

  // Sums this member's share into `totals`. The rounds of `earlier` travel with the terms.
  void reduce(Spreading earlier, const std::vector<Share>& shares, const Share& totals);

  // Returns this team's sums of the shares for which this member is the delegate.
  std::vector<Share> sum_within_team(Round round, const std::vector<Share>& shares);

  // Delivers `round` together with the other members' terms, and adds those up.
  void collect(Round round, const std::vector<Sum>& sums);

  // The messages that give every member the others' shares.
  [[nodiscard]] Spreading spread(const std::string& transfer,
                                 const std::vector<Share>& shares) const;
  void deliver(const Spreading& spreading);

  std::vector<int> ranks_;
  int member_;
  Teams teams_;
  std::unique_ptr<Device> stream_;
  Scratch arrivals_;
  Scratch team_sums_;
  Scratch sums_;
};

}  // namespace plait
