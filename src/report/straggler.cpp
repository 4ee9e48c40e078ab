#include "report/straggler.h"

#include <algorithm>
#include <map>
#include <vector>

namespace plait::report {
namespace {

// A trace is of one step, so a smaller difference may be chance.
constexpr double least_slowdown = 1.2;
constexpr double least_share_of_step = 0.05;

// The median of the seconds that these ranks would take if none had less work than `load`.
double usual_seconds(const Trace& trace, const std::vector<int>& ranks, double load) {
  std::vector<double> seconds;
  for (const int rank : ranks) {
    const RankTotal& peer = trace.totals.at(rank);
    if (peer.load == 0 && load > 0) continue;
    seconds.push_back(peer.compute_seconds * (peer.load < load ? load / peer.load : 1));
  }
  std::ranges::sort(seconds);
  return seconds[(seconds.size() - 1) / 2];
}

}  // namespace

std::optional<Straggler> find_straggler(const Trace& trace, const Mesh& mesh) {
  if (!trace.is_whole) return std::nullopt;  // a rank that lacks its end would seem quick

  std::map<int, std::vector<int>> stages;
  for (const auto& [rank, total] : trace.totals) {
    // Islands repeat the mesh.
    stages[place_of(mesh, rank % rank_count(mesh)).pp].push_back(rank);
  }

  std::optional<Straggler> worst;
  double most_lost = least_share_of_step * end_of(trace.lanes);
  for (const auto& [stage, ranks] : stages) {
    const int rank = std::ranges::max(
        ranks, {}, [&](int each) { return trace.totals.at(each).compute_seconds; });
    const auto& [host, seconds, load] = trace.totals.at(rank);
    const double usual = usual_seconds(trace, ranks, load);
    if (usual > 0 && seconds > least_slowdown * usual && seconds - usual > most_lost) {
      most_lost = seconds - usual;
      worst = {.rank = rank, .host = host, .seconds = seconds, .peer_seconds = usual};
    }
  }
  return worst;
}

}  // namespace plait::report
