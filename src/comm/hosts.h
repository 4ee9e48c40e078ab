// Which ranks share a host, and what follows from that for their numbers and their sums.
#pragma once

#include <string>
#include <vector>

namespace plait {

using HostNames = std::vector<std::string>;  // by rank

// That of this process.
std::string host_name();

// New numbers for ranks that a launcher has dealt out in any way: each host's ranks are then
// neighbours, as the mesh expects. Their order is otherwise kept, so rank 0 stays rank 0.
struct Renumbering {
  int rank = 0;
  HostNames hosts;
};
Renumbering group_by_host(const HostNames& launched, int rank);

// The members of a group, in a team for each host. If there is only one host, nothing is gained by
// that, and each member is a team of its own.
class Teams {
 public:
  Teams(const std::vector<int>& ranks, const HostNames& hosts);

  [[nodiscard]] bool span_hosts() const { return span_hosts_; }
  [[nodiscard]] bool are_all_alone() const { return teams_.size() == index_.size(); }
  [[nodiscard]] const std::vector<int>& team_of(int member) const { return teams_[index_[member]]; }

  // Who in `member`'s team sends and receives the share of `owner`. In its own team the owner does.
  [[nodiscard]] int delegate(int member, int owner) const;

  // Those of all teams.
  [[nodiscard]] std::vector<int> delegates(int owner) const;

 private:
  std::vector<std::vector<int>> teams_;
  std::vector<int> index_;  // of each member's team
  bool span_hosts_ = false;
};

}  // namespace plait
