// Turns one rank's `start` and `wait` instructions into calls on its groups.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "comm/communicator.h"
#include "runtime/arena.h"

namespace plait {

using Groups = std::map<std::vector<int>, std::unique_ptr<Communicator>>;  // by their ranks

class Transfers {
 public:
  // All ranks construct theirs together, which forms the `groups` that are not there yet. If
  // `lazy`, a transfer begins only when it is waited for.
  Transfers(const Program& program, Arena& arena, Transport& transport, Groups& groups, bool lazy);

  void start(NodeId node, int micro_batch);
  void wait(NodeId node, int micro_batch);

 private:
  using Key = std::pair<NodeId, int>;

  [[nodiscard]] Buffer buffer(const View& view) const;
  [[nodiscard]] std::vector<std::int64_t> counts(const View& whole, int flat) const;
  Wait begin(NodeId id, int micro_batch);

  const Program& program_;
  Arena& arena_;
  bool lazy_;
  std::map<NodeId, Communicator*> group_of_;

  std::deque<Key> put_off_;
  std::map<Key, Wait> in_flight_;
};

}  // namespace plait
