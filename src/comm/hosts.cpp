#include "comm/hosts.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>

namespace plait {
namespace {

// The indices at which each name stands, with the names in the order of their first appearance.
std::vector<std::vector<int>> indices_by_name(const HostNames& names) {
  std::map<std::string, std::size_t> known;
  std::vector<std::vector<int>> indices;
  for (int index = 0; index < std::ssize(names); ++index) {
    const auto [entry, is_new] = known.try_emplace(names[index], indices.size());
    if (is_new) indices.emplace_back();
    indices[entry->second].push_back(index);
  }
  return indices;
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Renumbering group_by_host(const HostNames& launched, int rank) {
  Renumbering result;
  for (const std::vector<int>& neighbours : indices_by_name(launched)) {
    for (const int old : neighbours) {
      if (old == rank) result.rank = static_cast<int>(result.hosts.size());
      result.hosts.push_back(launched[old]);
    }
  }
  return result;
}

Teams::Teams(const std::vector<int>& ranks, const HostNames& hosts) : index_(ranks.size()) {
  HostNames names(ranks.size());
  std::ranges::transform(ranks, names.begin(), [&](int rank) { return hosts[rank]; });
  teams_ = indices_by_name(names);
  span_hosts_ = teams_.size() > 1;
  if (!span_hosts_) {
    teams_.clear();
    for (int member = 0; member < std::ssize(ranks); ++member) teams_.push_back({member});
  }

  for (int team = 0; team < std::ssize(teams_); ++team) {
    for (const int member : teams_[team]) index_[member] = team;
  }
}

// On like hosts this pairs ranks of the same local number, which often share a network switch.
int Teams::delegate(int member, int owner) const {
  const std::vector<int>& team = team_of(member);
  return index_[member] == index_[owner] ? owner : team[owner % team.size()];
}

std::vector<int> Teams::delegates(int owner) const {
  std::vector<int> all(teams_.size());
  std::ranges::transform(teams_, all.begin(),
                         [&](const std::vector<int>& team) { return delegate(team[0], owner); });
  return all;
}

}  // namespace plait
