#include "plan/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "plan/prices.h"

namespace plait {
namespace {

constexpr double wide = 4;  // the bytes of fp32

// One pipeline rank's part of the model.
class RankSketch {
 public:
  RankSketch(const Sketch& sketch, int rank)
      : sketch_(sketch),
        strategy_(sketch.strategy),
        profile_(sketch.profile),
        devices_(sketch.seating.stages[rank]),
        tuning_(devices_.berth.processor->tuning),
        rank_(rank),
        is_first_(rank == 0),
        is_last_(rank + 1 == strategy_.mesh.pp),
        narrow_(static_cast<double>(size_of(sketch.request.job.precision))),
        shards_(strategy_.zero_ranks()) {
    for (int stage = rank; stage < strategy_.stages(); stage += strategy_.mesh.pp) {
      layers_ += sketch.stage_layers[stage];
    }
    parameters_ = total(&BlockProfile::parameters);
    if (is_first_ && is_last_) parameters_ -= profile_.tied_parameters;
  }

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
    const double sum = all_reduce_seconds(routes.across, wide * parameters_ / shards_) +
                       (strategy_.zero == 1 ? each_tensor(routes.within, wide) : 0);
    const double gather = strategy_.zero < 3 ? each_tensor(routes.within, narrow_) : 0;
    const double cover = compute_seconds() / strategy_.virtual_stages;
    return exposed(sum, 0.6 * cover) + exposed(gather, 0.3 * cover) + update_seconds();
  }

  [[nodiscard]] double weight_share() const {
    return devices_.slowness * total(&BlockProfile::weight) / micro_batch_seconds();
  }

  [[nodiscard]] double fullness() const {
    const std::array<double, 4> kinds = {state_bytes(), gradient_bytes(), weight_bytes(),
                                         kept_bytes()};  // in the order in which they are offloaded
    double held = sketch_.fixed_bytes + working_bytes();
    double away = 0;
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
      (kind < static_cast<std::size_t>(strategy_.offload) ? away : held) += kinds.at(kind);
    }

    const bool is_cpu = devices_.berth.processor->is_cpu;
    if (is_cpu && strategy_.offload_target == OffloadTarget::host) held += away;
    const Machine& machine = *devices_.berth.machine;
    const double room = static_cast<double>(store_size(machine, strategy_.offload_target)) /
                        static_cast<double>(machine.devices.size());
    return joint_fullness(held / static_cast<double>(devices_.budget), room > 0 ? away / room : 0);
  }

 private:
  [[nodiscard]] double total(double BlockProfile::* field) const {
    return (layers_ * (profile_.layer.*field)) + (is_first_ ? profile_.embedding.*field : 0) +
           (is_last_ ? profile_.head.*field : 0);
  }

  [[nodiscard]] double largest(double BlockProfile::* field) const {
    return std::max({profile_.layer.*field, is_first_ ? profile_.embedding.*field : 0,
                     is_last_ ? profile_.head.*field : 0});
  }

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
                          profile_.activation / devices_.berth.processor->memory_rate;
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
  [[nodiscard]] double each_tensor(const Route& route, double element_bytes) const {
    const double tensors = total(&BlockProfile::tensors) * (1 + (0.5 * (strategy_.tiles - 1)));
    return tensors * ring_seconds(route, element_bytes * parameters_ / tensors);
  }

  [[nodiscard]] double zero_seconds() const {
    if (strategy_.zero < 2 || shards_ == 1) return 0;
    const Route& route = sketch_.seating.zero.at(strategy_.zero_ranks()).within;
    const double adding = 3 * wide * parameters_ / shards_ / devices_.berth.processor->memory_rate;
    return each_tensor(route, wide) + (strategy_.zero == 3 ? 2 * each_tensor(route, narrow_) : 0) +
           adding;
  }

  [[nodiscard]] double store_seconds(double cover) const {
    if (strategy_.offload < Offload::gradients) return 0;
    double bytes = (strategy_.micro_batches > 1 ? 2 : 1) * gradient_bytes();
    if (strategy_.offload >= Offload::weights) bytes += 2 * weight_bytes();
    if (strategy_.offload == Offload::activations) bytes += 2 * total(&BlockProfile::kept);
    const double seconds = bytes / store_price(devices_.berth, strategy_.offload_target).rate;
    return std::max(0.2 * seconds, seconds - (0.8 * cover));
  }

  [[nodiscard]] double update_seconds() const {
    const double own = parameters_ / shards_;
    const double bytes = (2 * (state_bytes() + (narrow_ == wide ? wide * own : 0))) + (wide * own);
    if (strategy_.offload == Offload::none) {
      return tuning_.passes * (bytes + (2 * wide * own)) / devices_.berth.processor->memory_rate;
    }
    const OffloadTarget target = strategy_.offload_target;
    return host_update_seconds(devices_.berth, target, bytes) +
           (2 * wide * own / store_price(devices_.berth, target).rate);
  }

  // The moments, and in mixed precision the master weights.
  [[nodiscard]] double state_bytes() const {
    const Optimizer& optimizer = sketch_.request.job.optimizer;
    const Bytes moments =
        optimizer.kind == OptimizerKind::adamw ? 2 * size_of(optimizer.moments) : 0;
    const bool has_master = narrow_ < wide || (shards_ > 1 && strategy_.zero < 3);
    return (static_cast<double>(moments) + (has_master ? wide : 0)) * parameters_ / shards_;
  }

  [[nodiscard]] double gradient_bytes() const {
    return wide * parameters_ / (strategy_.zero >= 2 ? shards_ : 1);
  }

  [[nodiscard]] double weight_bytes() const {
    return narrow_ * parameters_ / (strategy_.zero == 3 ? shards_ : 1);
  }

  [[nodiscard]] double micro_batches_in_flight() const {
    const double later = strategy_.mesh.pp - 1 - rank_;
    const double chunks = strategy_.virtual_stages;
    if (strategy_.schedule == ScheduleKind::naive) return 1;
    if (strategy_.schedule == ScheduleKind::gpipe) return strategy_.micro_batches;
    const double lead = chunks == 1 ? later : (2 * later) + ((chunks - 1) * strategy_.mesh.pp);
    return std::min<double>((lead + 1) / chunks, strategy_.micro_batches);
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
    const bool is_cpu = devices_.berth.processor->is_cpu;
    const double tile = largest(&BlockProfile::largest_parameter) / strategy_.tiles;
    const double activation = profile_.layer.largest_activation;
    const bool holds_logits = is_last_ && (strategy_.mesh.tp > 1 || strategy_.tiles > 1);
    const double logits = holds_logits ? profile_.logits / strategy_.tiles : 0;

    double bytes = profile_.layer.recomputed + std::max(1.5 * activation, narrow_ * logits);
    if (!is_cpu) bytes += 3 * wide * std::max({activation / narrow_, logits, tile / shards_ / 3});

    const double block = strategy_.tiles > 1
                             ? 2 * tile
                             : largest(&BlockProfile::parameters) + profile_.layer.parameters;
    if (shards_ > 1 && strategy_.zero >= 2) bytes += wide * block;
    if (shards_ > 1 && strategy_.zero == 3) bytes += narrow_ * block;
    if (strategy_.offload >= Offload::gradients) bytes += 3 * wide * tile;
    return bytes;
  }

  const Sketch& sketch_;
  const Strategy& strategy_;
  const ModelProfile& profile_;
  const StageDevices& devices_;
  const Tuning& tuning_;
  int rank_;
  bool is_first_;
  bool is_last_;
  double narrow_;  // the bytes of the type that the model computes in
  double shards_;
  double layers_ = 0;
  double parameters_ = 0;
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
      const RankSketch own(sketch, rank);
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
  once += all_reduce_seconds(route, wide * sketch.profile.tied_parameters / strategy.zero_ranks());
  if (strategy.schedule == ScheduleKind::naive) {
    return (strategy.micro_batches * (all + messages)) + once;
  }

  // While the pipeline fills and drains the slowest rank idles, unless it has weight tasks left.
  double bubble = (all - slowest) / strategy.virtual_stages;
  if (strategy.schedule == ScheduleKind::zero_bubble) {
    bubble *= 1 - (2 * RankSketch(sketch, 0).weight_share());
  }
  const double round = std::max(slowest, 2 * strategy.virtual_stages * message);
  const double paced = std::max(round, (all + (messages / strategy.virtual_stages)) / ranks);
  return std::max((strategy.micro_batches * paced) + bubble + (2 * (ranks - 1) * message), all) +
         once;
}

double estimate_fullness(const Sketch& sketch, int rank) {
  return RankSketch(sketch, rank).fullness();
}

double estimate_fullness(const Sketch& sketch) {
  double most = 0;
  const int ranks = sketch.strategy.mesh.pp;
  for (int rank = 0; rank < ranks; ++rank) {
    const bool is_like_an_end = sketch.seating.is_uniform && rank > 1 && rank < ranks - 2;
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
