#include "plan/slow_links.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "plan/search.h"
#include "plan/units.h"

namespace plait {
namespace {

// A change of the result must buy at least this.
constexpr double least_gain = 1.25;

constexpr Sync plain_diloco{.kind = SyncKind::diloco, .every = 100, .outer_momentum = 0.9};

double link_share(const PlanRequest& request, const RunPlan& plan) {
  const Cluster& cluster = request.cluster;
  const bool is_one_node = node_count(cluster) == 1;
  if (is_one_node && cluster.machines[0].link.kind == LinkKind::shared_memory) return 0;

  // On a slow network the best plan may avoid replicas, and pay in another way.
  double seconds = plan.step.spent_on(Cause::dp);
  if (!is_one_node && cluster.network.kind != LinkKind::infiniband) {
    for (const Cause cause : {Cause::tp, Cause::cp, Cause::pp})
      seconds += plan.step.spent_on(cause);
  }
  return seconds / plan.step.seconds;
}

std::optional<RunPlan> quick_plan(PlanRequest request, const RunPlan& best) {
  if (best.strategy.offload == Offload::none) request.fixed.offload = Offload::none;
  request.fixed.search_order = false;
  request.finalists = 1;
  try {
    return first_fit(request);
  } catch (const InputError&) {
    return std::nullopt;  // a flag does not suit so few devices
  }
}

std::optional<RunPlan> plan_with(PlanRequest request, const Sync& sync, const RunPlan& best) {
  FixedFlags& fixed = request.fixed;
  if (device_count(request.cluster) % sync.islands != 0 || request.job.batch < sync.islands ||
      fixed.dp.value_or(0) % sync.islands != 0) {
    return std::nullopt;
  }
  if (fixed.dp) *fixed.dp /= sync.islands;
  request.job.sync = sync;
  return quick_plan(std::move(request), best);
}

std::string gain_of(const RunPlan& plan, const RunPlan& best) {
  return text("{} a step ({:.1f} times as fast)", readable(plan.step.seconds, Quantity::seconds),
              best.step.seconds / plan.step.seconds);
}

std::string suggest_one_node(PlanRequest request, const RunPlan& best) {
  if (node_count(request.cluster) == 1) return "";
  request.cluster.machines.resize(1);
  request.cluster.machines[0].count = 1;
  const std::optional<RunPlan> alone = quick_plan(std::move(request), best);
  if (!alone || alone->step.seconds >= best.step.seconds) return "";
  return text("the first node alone would take {}", gain_of(*alone, best));
}

std::string suggest_islands(const PlanRequest& request, const RunPlan& best) {
  // Each node is an island, or as few nodes as hold the model.
  const int nodes = node_count(request.cluster);
  Sync sync = plain_diloco;
  std::optional<RunPlan> plain;
  for (sync.islands = nodes > 1 ? nodes : best.strategy.mesh.dp; sync.islands > 1; --sync.islands) {
    if (nodes > 1 && nodes % sync.islands != 0) continue;
    plain = plan_with(request, sync, best);
    if (plain) break;
  }
  if (!plain) return "";

  std::string words = text("--sync diloco --islands {} --sync-every {} would take {}", sync.islands,
                           sync.every, gain_of(*plain, best));
  double seconds = plain->step.seconds;
  if (plain->step.spent_on(Cause::sync) > 0.1 * seconds) {
    sync.fragments = 4;
    sync.overlap = sync.every / sync.fragments;
    sync.compression = Compression::int8;
    if (const auto lean = plan_with(request, sync, best); lean && lean->step.seconds < seconds) {
      seconds = lean->step.seconds;
      words += text(", and with --sync-fragments {} --sync-overlap {} --sync-compress int8, {}",
                    sync.fragments, sync.overlap, gain_of(*lean, best));
    }
  }
  if (best.step.seconds < least_gain * seconds) return "";
  return words + "; --sync local-sgd is as quick, but both change the result";
}

}  // namespace

std::string suggest_for_slow_links(const PlanRequest& request, const RunPlan& best) {
  if (request.job.sync.kind != SyncKind::step || link_share(request, best) < 1 - (1 / least_gain)) {
    return "";
  }
  std::vector ways = {suggest_one_node(request, best), suggest_islands(request, best)};
  std::erase(ways, "");
  return ways.empty() ? "" : "the links are the limit: " + join(ways, "; ");
}

}  // namespace plait
