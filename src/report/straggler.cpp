#include "report/straggler.h"

#include <algorithm>
#include <map>
#include <utility>

namespace plait::report {
namespace {

// A trace is of one step, so a smaller difference may be chance.
constexpr double least_slowdown = 1.2;
constexpr double least_share_of_step = 0.05;

}  // namespace

std::optional<Straggler> find_straggler(const Trace& trace, const Mesh& mesh) {
  if (!trace.is_whole) return std::nullopt;  // a rank that lacks its end would seem quick

  std::map<int, std::vector<std::pair<double, int>>> stages;  // each rank's seconds and number
  for (const auto& [rank, total] : trace.totals) {
    // Islands repeat the mesh.
    stages[place_of(mesh, rank % rank_count(mesh)).pp].emplace_back(total.compute_seconds, rank);
  }

  std::optional<Straggler> worst;
  double most_lost = least_share_of_step * end_of(trace.lanes);
  for (auto& [stage, ranks] : stages) {
    std::ranges::sort(ranks);
    const auto [seconds, rank] = ranks.back();
    const double usual = ranks[(ranks.size() - 1) / 2].first;
    if (usual > 0 && seconds > least_slowdown * usual && seconds - usual > most_lost) {
      most_lost = seconds - usual;
      worst = {.rank = rank,
               .host = trace.totals.at(rank).host,
               .seconds = seconds,
               .peer_seconds = usual};
    }
  }
  return worst;
}

}  // namespace plait::report
