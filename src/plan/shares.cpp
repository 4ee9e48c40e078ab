#include "plan/shares.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "graph/share.h"

namespace plait {
namespace {

// For each place in a group of `size` neighbours along `axis`, the worst device that has it, over
// the best of that device's group.
template <typename Merit>
std::vector<double> standings(const Mesh& mesh, Axis axis, int size,
                              std::span<const DeviceMerit> devices, Merit DeviceMerit::* merit) {
  const int stride = axis == Axis::tp ? 1 : mesh.tp * mesh.cp;
  std::vector<double> worst(size, 1);
  for (int first = 0; first < std::ssize(devices); ++first) {
    if (first / stride % size != 0) continue;
    const auto own = [&](int member) {
      return static_cast<double>(devices[first + (member * stride)].*merit);
    };
    double best = 0;
    for (int member = 0; member < size; ++member) best = std::max(best, own(member));
    for (int member = 0; member < size; ++member) {
      worst[member] = std::min(worst[member], own(member) / best);
    }
  }
  return worst;
}

// In lowest terms, and unless they are equal or known.
void add_shares(std::vector<int> shares, std::vector<std::vector<int>>& choices) {
  const int common = std::reduce(shares.begin(), shares.end(), 0, std::gcd<int, int>);
  for (int& share : shares) share /= common;
  if (std::ranges::max(shares) > 1 && std::ranges::count(choices, shares) == 0) {
    choices.push_back(std::move(shares));
  }
}

// Whole heads, which keeps the MLP's parts aligned too: by speed, and by memory.
std::vector<std::vector<int>> tensor_choices(const Mesh& mesh, std::span<const DeviceMerit> devices,
                                             std::int64_t heads) {
  std::vector<std::vector<int>> choices = {{}};
  for (const auto& merits : {standings(mesh, Axis::tp, mesh.tp, devices, &DeviceMerit::speed),
                             standings(mesh, Axis::tp, mesh.tp, devices, &DeviceMerit::budget)}) {
    if (std::ranges::min(merits) == std::ranges::max(merits)) continue;
    const std::vector<std::int64_t> wanted = apportion(heads, merits);
    std::vector<int> shares;
    for (const Range& part : parts_by_share(heads, mesh.tp, {wanted.begin(), wanted.end()})) {
      shares.push_back(static_cast<int>(part.size()));
    }
    add_shares(std::move(shares), choices);
  }
  return choices;
}

// By the memory that remains, if what ZeRO does not split takes none or most of the least.
std::vector<std::vector<int>> zero_choices(const Mesh& mesh, int group,
                                           std::span<const DeviceMerit> devices) {
  const std::vector<double> room = standings(mesh, Axis::dp, group, devices, &DeviceMerit::budget);
  const double least = std::ranges::min(room);
  std::vector<std::vector<int>> choices = {{}};
  for (const double taken : {0.0, 0.5 * least, 0.9 * least}) {
    std::vector<int> shares;
    shares.reserve(room.size());
    for (const double own : room) {
      shares.push_back(static_cast<int>(std::lround(4 * (own - taken) / (least - taken))));
    }
    add_shares(std::move(shares), choices);
  }
  return choices;
}

}  // namespace

std::vector<Mesh> share_choices(const Mesh& mesh, const FixedFlags& fixed,
                                std::span<const DeviceMerit> devices, std::int64_t heads) {
  std::vector<std::vector<int>> tensors = {fixed.tp_shares};
  if (fixed.tp_shares.empty() && heads > mesh.tp) tensors = tensor_choices(mesh, devices, heads);
  std::vector<std::vector<int>> zeros = {fixed.zero_shares};
  if (fixed.zero_shares.empty() && fixed.zero != 0) {
    zeros = zero_choices(mesh, fixed.shard_group.value_or(mesh.dp), devices);
  }

  std::vector<Mesh> meshes;
  for (const std::vector<int>& tp_shares : tensors) {
    for (const std::vector<int>& zero_shares : zeros) {
      meshes.push_back(mesh);
      meshes.back().tp_shares = tp_shares;
      meshes.back().zero_shares = zero_shares;
    }
  }
  return meshes;
}

double load_of(const std::vector<int>& shares, int member) {
  if (shares.empty()) return 1;
  return shares[member % shares.size()] * static_cast<double>(shares.size()) /
         std::reduce(shares.begin(), shares.end(), 0.0);
}

int most_loaded(const std::vector<int>& shares) {
  return static_cast<int>(std::ranges::max_element(shares) - shares.begin());
}

std::vector<std::int64_t> apportion(std::int64_t units, const std::vector<double>& speeds) {
  const double total = std::reduce(speeds.begin(), speeds.end());
  std::vector<std::int64_t> counts;
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (const double speed : speeds) {
    counts.push_back(static_cast<std::int64_t>(static_cast<double>(units) * speed / total));
    offers.emplace(static_cast<double>(counts.back() + 1) / speed, counts.size() - 1);
  }
  for (units -= std::reduce(counts.begin(), counts.end()); units > 0; --units) {
    const std::size_t member = offers.top().second;
    offers.pop();
    offers.emplace(static_cast<double>(++counts[member] + 1) / speeds[member], member);
  }
  return counts;
}

}  // namespace plait
