#include "plan/rounds.h"

#include <algorithm>
#include <vector>

#include "plan/link_time.h"

namespace plait {
namespace {

constexpr double staging_bytes = 16 << 20;
constexpr double piece_elements = 2 << 20;  // of a round that does not travel behind a step

}  // namespace

SyncBytes sync_bytes(const Sync& sync, double elements, bool is_evaluated) {
  if (sync.kind == SyncKind::step) return {};
  const double in_flight =
      sync.overlap > 0 ? elements / sync.fragments : std::min(elements, piece_elements);
  return {.state = static_cast<double>(sync.state_size(is_evaluated)) * elements,
          .buffers = (static_cast<double>(sync.buffer_size()) * in_flight) + staging_bytes};
}

void add_rounds(RunPlan& plan, const PlanRequest& request, double elements) {
  const Sync& sync = request.job.sync;
  if (sync.kind == SyncKind::step) return;
  const std::vector<Berth> berths = berths_of(request.cluster);
  const Route route = route_between_islands(rank_count(plan.strategy.mesh), sync.islands, berths,
                                            request.cluster.network);
  const double latency = std::max(route.inner_latency, route.outer_latency);

  // CPU ranks on one host are their own link, and hide nothing.
  const bool hides = !berths[0].processor->is_cpu || route.nodes > 1;
  const double cover = hides ? static_cast<double>(sync.overlap) * plan.step.seconds : 0;
  const double fragment =
      (2 * latency) + (elements * sync.bytes_sent() / sync.fragments / route.rate());
  const double waiting = sync.fragments * std::max(fragment - cover, 0.0);

  // The weights go to the host and back, where the outer step reads and writes all its state.
  const OffloadTarget target = plan.strategy.offload_target;
  const double weights = 2 * size_of(DType::fp32) * elements;
  const double outer =
      (weights / store_price(berths[0], OffloadTarget::host).rate) +
      host_update_seconds(berths[0], target, weights + (2 * sync_bytes(sync, elements).state));

  // Every step also shares a few numbers, such as its loss.
  const double seconds = (4 * latency) + ((waiting + outer) / static_cast<double>(sync.every));
  plan.step.seconds += seconds;
  plan.step.causes.at(static_cast<std::size_t>(Cause::sync)) += seconds;
}

}  // namespace plait
