#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "plan/estimate.h"
#include "plan/prices.h"
#include "plan/rank_sketch.h"

namespace plait {
namespace {

class RankTimes : public RankSketch {
 public:
  // With equal shares: the stage's slowness stands for what unequal ones do.
  RankTimes(const Sketch& sketch, int rank)
      : RankSketch(sketch, rank, {sketch.seating.stages[rank].seats.front().berth}) {}

  [[nodiscard]] double micro_batch_seconds() const {
    const double kernels = compute_seconds() * (1 + (0.02 * std::log2(strategy_.tiles)));
    double busy = kernels + tensor_seconds() + context_seconds();
    busy += exposed(zero_seconds(), busy);
    const double launches = total(&BlockProfile::kernels) * strategy_.tiles;
    return std::max(busy + store_seconds(busy), launches * tuning_.launch_seconds);
  }

  // What the first and the last micro-batch do not hide, and the update.
  [[nodiscard]] double once_seconds() const {
    const ZeroRoutes& routes = sketch_.seating.zero.at(strategy_.zero_ranks());
    const double sum =
        (strategy_.servers > 0 ? server_seconds(routes.across, strategy_.servers, wide * trained_)
                               : all_reduce_seconds(routes.across, wide * trained_ / shards_)) +
        (strategy_.zero == 1 ? each_tensor(routes.within, wide * trained_) : 0);
    const double gather = strategy_.zero < 3 ? each_tensor(routes.within, narrow_ * trained_) : 0;
    const double cover = compute_seconds() / strategy_.virtual_stages;
    return exposed(sum, 0.6 * cover) + exposed(gather, 0.3 * cover) + update_seconds();
  }

  [[nodiscard]] double weight_share() const {
    return devices_.slowness * total(&BlockProfile::weight) / micro_batch_seconds();
  }

 private:
  [[nodiscard]] double compute_seconds() const {
    return devices_.slowness * (total(&BlockProfile::forward) + total(&BlockProfile::backward) +
                                total(&BlockProfile::weight));
  }

  // What a transfer adds to the `cover` seconds of computing beside it.
  [[nodiscard]] double exposed(double transfer, double cover) const {
    return std::max(tuning_.interference * transfer, transfer - cover);
  }

  // A sum in the backward pass travels while a weight's gradient is computed.
  [[nodiscard]] double tensor_seconds() const {
    const double pass = total(&BlockProfile::tensor_sums) *
                        all_reduce_seconds(sketch_.seating.tensor, profile_.activation);
    const bool is_late = strategy_.schedule == ScheduleKind::zero_bubble;
    const double cover = is_late ? 0 : 0.5 * total(&BlockProfile::weight);
    const double repeated = strategy_.recompute == Recompute::full ? 0.5 : 0;
    if (!strategy_.sequence_parallel) return ((1 + repeated) * pass) + exposed(pass, cover);

    // Each gather and each scatter also has a copy, between stacked shares and the whole.
    const double copies = 4 * total(&BlockProfile::tensor_sums) * tuning_.passes *
                          profile_.activation / seat_.berth.processor->memory_rate;
    return ((1.5 + (1.5 * repeated)) * pass) + exposed(0.5 * pass, cover) +
           ((2 + (2 * repeated)) * copies);
  }

  [[nodiscard]] double context_seconds() const {
    const int ranks = strategy_.mesh.cp;
    if (ranks == 1) return 0;
    const double shifts = layers_ * 2 * ((3 * ranks) - 2);
    return exposed(shifts * send_seconds(sketch_.seating.context, profile_.layer.key_bytes),
                   0.5 * total(&BlockProfile::attention));
  }

  // ZeRO gathers or scatters each tensor by itself.
  [[nodiscard]] double each_tensor(const Route& route, double bytes) const {
    const double tensors = total(&BlockProfile::tensors) * (1 + (0.5 * (strategy_.tiles - 1)));
    const std::vector<int>& shares = strategy_.mesh.zero_shares;
    bytes *= load_of(shares, most_loaded(shares));
    return tensors > 0 ? tensors * ring_seconds(route, bytes / tensors) : 0;
  }

  [[nodiscard]] double zero_seconds() const {
    if (strategy_.zero < 2 || shards_ == 1) return 0;
    const Route& route = sketch_.seating.zero.at(strategy_.zero_ranks()).within;
    const double adding = 3 * wide * trained_ / shards_ / seat_.berth.processor->memory_rate;
    return each_tensor(route, wide * trained_) +
           (strategy_.zero == 3 ? 2 * each_tensor(route, narrow_ * parameters_) : 0) + adding;
  }

  [[nodiscard]] double store_seconds(double cover) const {
    if (strategy_.offload < Offload::gradients) return 0;
    double bytes = (strategy_.micro_batches > 1 ? 2 : 1) * gradient_bytes();
    if (strategy_.offload >= Offload::weights) bytes += 2 * weight_bytes();
    if (strategy_.offload == Offload::activations) bytes += 2 * total(&BlockProfile::kept);
    const double seconds = bytes / store_price(seat_.berth, strategy_.offload_target).rate;
    return std::max(0.2 * seconds, seconds - (0.8 * cover));
  }

  [[nodiscard]] double update_seconds() const {
    const double own = trained_ / shards_;
    const double bytes = (2 * (state_bytes() + (narrow_ == wide ? wide * own : 0))) + (wide * own);
    if (strategy_.offload == Offload::none) {
      return tuning_.passes * (bytes + (2 * wide * own)) / seat_.berth.processor->memory_rate;
    }
    const OffloadTarget target = strategy_.offload_target;
    return host_update_seconds(seat_.berth, target, bytes) +
           (2 * wide * own / store_price(seat_.berth, target).rate);
  }
};

// Most ranks in the middle of a pipeline have the same work, which need not be estimated again.
bool is_like_previous(const Sketch& sketch, int rank) {
  const int ranks = sketch.strategy.mesh.pp;
  if (!sketch.seating.is_uniform || rank < 2 || rank + 1 == ranks) return false;
  for (int stage = rank; stage < sketch.strategy.stages(); stage += ranks) {
    if (sketch.stage_layers[stage] != sketch.stage_layers[stage - 1]) return false;
  }
  return true;
}

}  // namespace

std::vector<int> balance_layers(const Seating& seating, const ModelProfile& profile, int layers,
                                int stages) {
  std::vector<int> counts(stages, seating.is_uniform ? std::max(layers / stages, 1) : 1);
  counts.front() = counts.back() = 0;
  const auto work_with_one_more = [&](int stage) {
    const double work = ((counts[stage] + 1) * profile.layer.seconds()) +
                        (stage == 0 ? profile.embedding.seconds() : 0) +
                        (stage + 1 == stages ? profile.head.seconds() : 0);
    return work * seating.stages[stage % seating.mesh.pp].slowness;
  };
  for (int left = layers - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
    ++counts[std::ranges::min(std::views::iota(0, stages), {}, work_with_one_more)];
  }
  return counts;
}

double estimate_seconds(const Sketch& sketch) {
  const Strategy& strategy = sketch.strategy;
  const int ranks = strategy.mesh.pp;
  double slowest = 0;
  double all = 0;
  double once = 0;
  double seconds = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const bool is_end = rank == 0 || rank + 1 == ranks;
    if (is_end || !is_like_previous(sketch, rank)) {
      const RankTimes own(sketch, rank);
      seconds = own.micro_batch_seconds();
      if (is_end) once = std::max(once, own.once_seconds());
    }
    slowest = std::max(slowest, seconds);
    all += seconds;
  }
  if (ranks == 1) return (strategy.micro_batches * slowest) + once;

  const Route& route = sketch.seating.pipeline;
  const double parts = strategy.sequence_parallel ? strategy.mesh.tp : 1;
  const double message = send_seconds(route, sketch.profile.activation / parts);
  const double messages = 2 * (strategy.stages() - 1) * message;  // of one micro-batch
  once += all_reduce_seconds(
      route, RankSketch::wide * sketch.profile.tied_parameters / strategy.zero_ranks());
  if (strategy.schedule == ScheduleKind::naive) {
    return (strategy.micro_batches * (all + messages)) + once;
  }

  // While the pipeline fills and drains the slowest rank idles, unless it has weight tasks left.
  double bubble = (all - slowest) / strategy.virtual_stages;
  if (strategy.schedule == ScheduleKind::zero_bubble) {
    bubble *= 1 - (2 * RankTimes(sketch, 0).weight_share());
  }
  const double round = std::max(slowest, 2 * strategy.virtual_stages * message);
  const double paced = std::max(round, (all + (messages / strategy.virtual_stages)) / ranks);
  return std::max((strategy.micro_batches * paced) + bubble + (2 * (ranks - 1) * message), all) +
         once;
}

}  // namespace plait
