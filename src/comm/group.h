// One member's side of a group's transfers, as steps on a stream. A transport supplies `move`, and
// the collectives are built on that: each member sums one share and hands it to the others.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/communicator.h"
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
  // `ranks` must ascend, be less than `world`, and include `rank`.
  Group(const Device& device, std::vector<int> ranks, int rank, int world);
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
  void exchange(Buffer outgoing, int to, Buffer incoming, int from);

  // Called from another thread: makes `move` let go of its buffers and throw, now and from now on.
  virtual void abandon() = 0;

 private:
  // Delivers the round, after the work queued on `stream` and before any that follows.
  virtual void move(const Round& round) = 0;

  // One member's share of a sum. It has several pieces if it spans several buffers.
  using Share = std::vector<Buffer>;

  [[nodiscard]] std::int64_t longest_share() const;

  // Delivers `round` together with the terms of all shares, and sums this member's into `totals`.
  void reduce(Round round, const std::vector<Share>& shares, const Share& totals);

  // Adds the messages that give every member the others' shares.
  void spread(Round& round, const std::vector<Share>& shares) const;

  std::vector<int> ranks_;
  int member_;
  std::unique_ptr<Device> stream_;
  Scratch arrivals_;
  Scratch sums_;
};

}  // namespace plait
