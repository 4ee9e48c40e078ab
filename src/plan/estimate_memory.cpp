#include <algorithm>
#include <array>
#include <numeric>

#include "compile/schedule.h"
#include "plan/estimate.h"
#include "plan/rank_sketch.h"
#include "plan/rounds.h"

namespace plait {
namespace {

class RankMemory : public RankSketch {
 public:
  using RankSketch::RankSketch;

  [[nodiscard]] double fullness() const {
    const std::array<double, 4> kinds = {
        state_bytes(), gradient_bytes(), weight_bytes(),
        kept_bytes() *
            std::midpoint(1.0, seat_.tensor_load)};  // in the order in which they are offloaded
    double held = working_bytes();
    double away = 0;
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      (kind < static_cast<std::size_t>(strategy_.offload) ? away : held) += kinds.at(kind);
    }

    const Mesh& mesh = strategy_.mesh;
    const JobFacts& job = sketch_.request.job;
    const SyncBytes rounds = sync_bytes(job.sync, trained_ / (mesh.dp * mesh.cp), job.is_evaluated);
    held += rounds.buffers;
    away += rounds.state;

    const bool is_cpu = seat_.berth.processor->is_cpu;
    if (is_cpu) held += static_cast<double>(job.step_bytes) / mesh.dp / job.sync.islands;
    if (is_cpu && strategy_.offload_target == OffloadTarget::host) held += away;
    held = sketch_.fixed_bytes + (sketch_.request.sharing_ranks * held);
    const Machine& machine = *seat_.berth.machine;
    const double room = static_cast<double>(store_size(machine, strategy_.offload_target)) /
                        static_cast<double>(machine.devices.size());
    return joint_fullness(held / static_cast<double>(seat_.budget), room > 0 ? away / room : 0);
  }

 private:
  [[nodiscard]] double micro_batches_in_flight() const {
    if (strategy_.schedule == ScheduleKind::naive) return 1;
    if (strategy_.schedule == ScheduleKind::gpipe) return strategy_.micro_batches;
    const double lead = forward_lead(rank_, strategy_);
    return std::min<double>((lead + 1) / strategy_.virtual_stages, strategy_.micro_batches);
  }

  [[nodiscard]] double kept_bytes() const {
    const bool puts_off = strategy_.schedule == ScheduleKind::zero_bubble;
    const double put_off = puts_off ? std::min(rank_ + 1, strategy_.micro_batches) : 0;
    const double replaced =
        puts_off ? std::min(total(&BlockProfile::kept), total(&BlockProfile::kept_for_weight)) : 0;
    return (micro_batches_in_flight() * total(&BlockProfile::kept)) - replaced +
           (put_off * total(&BlockProfile::kept_for_weight) / strategy_.virtual_stages);
  }

  // What the running block needs beside all that, with the kernels' temporaries.
  [[nodiscard]] double working_bytes() const {
    const bool is_cpu = seat_.berth.processor->is_cpu;
    const double tile = largest(&BlockProfile::largest_parameter) / strategy_.tiles;
    const double activation = profile_.layer.largest_activation;
    const bool holds_logits = is_last_ && (strategy_.mesh.tp > 1 || strategy_.tiles > 1);
    const double logits = holds_logits ? profile_.logits / strategy_.tiles : 0;

    const double imported = largest(&BlockProfile::largest_imported);
    const double on_gpu =
        std::max({activation / narrow_, logits, tile / shards_ / 3 * trained_share()});

    double bytes = profile_.layer.recomputed +
                   std::max({1.5 * activation, narrow_ * logits, 2 * narrow_ * imported});
    bytes += 3 * wide * std::max(imported, is_cpu ? 0 : on_gpu);

    const double block = strategy_.tiles > 1
                             ? 2 * tile
                             : largest(&BlockProfile::parameters) + profile_.layer.parameters;
    if (shards_ > 1 && strategy_.zero >= 2) bytes += wide * block * trained_share();
    if (shards_ > 1 && strategy_.zero == 3) bytes += narrow_ * block;
    if (strategy_.offload >= Offload::gradients) bytes += 3 * wide * tile;
    return bytes;
  }
};

}  // namespace

double estimate_fullness(const Sketch& sketch, int rank) {
  double most = 0;
  for (const Seat& seat : sketch.seating.stages[rank].seats) {
    most = std::max(most, RankMemory(sketch, rank, seat).fullness());
  }
  return most;
}

double estimate_fullness(const Sketch& sketch) {
  double most = 0;
  const int ranks = sketch.strategy.mesh.pp;
  const bool is_even = sketch.seating.is_uniform && sketch.strategy.stage_layers.empty();
  for (int rank = 0; rank < ranks; ++rank) {
    const bool is_like_an_end = is_even && rank > 1 && rank < ranks - 2;
    if (!is_like_an_end) most = std::max(most, estimate_fullness(sketch, rank));
  }
  return most;
}

Bytes store_size(const Machine& machine, OffloadTarget target) {
  return target == OffloadTarget::host ? machine.memory : machine.disk;
}

double joint_fullness(double device, double store) {
  return std::max({device, store, device * store});
}

}  // namespace plait
