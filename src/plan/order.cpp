#include "plan/order.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/range.h"
#include "compile/placement.h"

namespace plait {
namespace {

// A pipeline's legs, with their costs in seconds.
struct Pipeline {
  int ranks = 1;
  int chunks = 1;  // stages on each rank
  int micro_batches = 1;
  std::vector<Leg> legs;
  std::vector<double> messages;         // by leg: the seconds until other ranks have its results
  std::vector<std::vector<int>> tasks;  // the legs of each phase of each stage

  [[nodiscard]] int stages() const { return ranks * chunks; }

  [[nodiscard]] const std::vector<int>& legs_in(Phase phase, int stage) const {
    return tasks[((static_cast<int>(phase) - static_cast<int>(Phase::forward)) * stages()) + stage];
  }
};

Pipeline pipeline_of(const Graph& lowered, const Prices& prices, const Strategy& strategy) {
  Pipeline pipeline{.ranks = strategy.mesh.pp,
                    .chunks = strategy.virtual_stages,
                    .micro_batches = strategy.micro_batches,
                    .legs = legs_of(lowered, strategy.stages(), true)};
  for (const auto& [task, legs] : legs_by_task(pipeline.legs)) pipeline.tasks.push_back(legs);
  for (Leg& leg : pipeline.legs) {
    leg.cost = 0;
    for (const NodeId id : leg.nodes) {
      const NodePrice& price = prices.nodes[id];
      leg.cost += price.cause == Cause::tp ? price.link : price.busy;
    }
    double& message = pipeline.messages.emplace_back();
    for (const NodeId id : leg.sends) {
      leg.cost += prices.nodes[id].busy;
      message += prices.nodes[id].link;
    }
  }
  return pipeline;
}

struct GreedyRule {
  // Micro-batches between their forward and their weight task, on a rank's first stage. Its later
  // stages get theirs back sooner, and so hold fewer.
  int most_held = 1;
  bool prefers_forward = false;
  double patience = 0;  // a gap shorter than this part of a weight task is left empty
};

// Always runs the task that can begin first. Weight tasks go where nothing else is ready.
class GreedyOrder {
 public:
  GreedyOrder(const Pipeline& pipeline, GreedyRule rule)
      : pipeline_(pipeline),
        rule_(rule),
        ends_(pipeline.legs.size()),
        free_at_(pipeline.ranks),
        schedule_(pipeline.ranks) {
    while (true) {
      Offer first;
      for (int rank = 0; rank < pipeline.ranks; ++rank) {
        if (const Offer next = next_on(rank); next.begin < first.begin) first = next;
      }
      if (std::isinf(first.begin)) return;
      run(first);
    }
  }

  [[nodiscard]] double seconds() const { return std::ranges::max(free_at_); }
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }

 private:
  // A stage's next task of one phase, and when it could run without a pause; never, if that is not
  // yet known.
  struct Offer {
    StageTask task;
    double begin = INFINITY;
    double cost = 0;
  };

  [[nodiscard]] int rank_of(int stage) const { return rank_of_stage(stage, pipeline_.ranks); }

  [[nodiscard]] int done(Phase phase, int stage) const {
    return static_cast<int>(ends_[pipeline_.legs_in(phase, stage)[0]].size());
  }

  [[nodiscard]] bool is_full(int stage) const {
    const int chunks_left = pipeline_.chunks - (stage / pipeline_.ranks);
    return done(Phase::forward, stage) - done(Phase::weight, stage) >=
           divide_up(std::int64_t{rule_.most_held} * chunks_left, pipeline_.chunks);
  }

  [[nodiscard]] Offer offer(Phase phase, int stage) const {
    const int next = done(phase, stage);
    if (next == pipeline_.micro_batches || (phase == Phase::forward && is_full(stage))) return {};

    Offer offer{.task = {phase, stage, next}, .begin = free_at_[rank_of(stage)]};
    for (const int leg : pipeline_.legs_in(phase, stage)) {
      for (const int before : pipeline_.legs[leg].after) {
        if (next >= std::ssize(ends_[before])) return {};
        const bool travels = rank_of(pipeline_.legs[before].stage) != rank_of(stage);
        const double ready = ends_[before][next] + (travels ? pipeline_.messages[before] : 0);
        offer.begin = std::max(offer.begin, ready - offer.cost);
      }
      offer.cost += pipeline_.legs[leg].cost;
    }
    return offer;
  }

  // Among a rank's stages, a tie goes to the oldest micro-batch.
  [[nodiscard]] Offer first_offer(Phase phase, int rank) const {
    const auto key = [](const Offer& each) {
      return std::tuple(each.begin, each.task.micro_batch);
    };
    Offer first;
    for (int stage = rank; stage < pipeline_.stages(); stage += pipeline_.ranks) {
      first = std::ranges::min(first, offer(phase, stage), {}, key);
    }
    return first;
  }

  [[nodiscard]] Offer next_on(int rank) const {
    const Offer forward = first_offer(Phase::forward, rank);
    const Offer backward = first_offer(Phase::backward, rank);
    const Offer weight = first_offer(Phase::weight, rank);

    const bool is_forward = forward.begin < backward.begin ||
                            (forward.begin == backward.begin && rule_.prefers_forward);
    const Offer& urgent = is_forward ? forward : backward;
    return urgent.begin - weight.begin > rule_.patience * weight.cost ? weight : urgent;
  }

  void run(const Offer& offer) {
    const int rank = rank_of(offer.task.stage);
    free_at_[rank] = offer.begin;
    for (const int leg : pipeline_.legs_in(offer.task.phase, offer.task.stage)) {
      ends_[leg].push_back(free_at_[rank] += pipeline_.legs[leg].cost);
    }
    schedule_[rank].push_back(offer.task);
  }

  const Pipeline& pipeline_;
  GreedyRule rule_;
  std::vector<std::vector<double>> ends_;  // by leg, and then by micro-batch
  std::vector<double> free_at_;
  Schedule schedule_;
};

}  // namespace

std::vector<Schedule> search_orders(const Graph& lowered, const Prices& prices,
                                    const Strategy& strategy) {
  const Pipeline pipeline = pipeline_of(lowered, prices, strategy);
  const int ranks = pipeline.ranks;

  std::vector<Schedule> orders;
  for (const int most_held : {2 * ranks, (3 * ranks + 1) / 2, ranks}) {
    std::vector<GreedyOrder> tried;
    for (const bool prefers_forward : {false, true}) {
      for (const double patience : {0.0, 0.5, 1.0}) {
        tried.emplace_back(pipeline, GreedyRule{most_held, prefers_forward, patience});
      }
    }
    const Schedule& best = std::ranges::min_element(tried, {}, &GreedyOrder::seconds)->schedule();
    if (orders.empty() || orders.back() != best) orders.push_back(best);
  }
  return orders;
}

}  // namespace plait
