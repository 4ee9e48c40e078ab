#include "plan/order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "graph/op.h"

namespace plait {
namespace {

constexpr std::array phases = {Phase::forward, Phase::backward, Phase::weight};

template <typename T>
struct ByPhase {
  std::array<T, phases.size()> values{};

  T& operator[](Phase phase) { return values.at(static_cast<std::size_t>(phase) - 1); }
  const T& operator[](Phase phase) const { return values.at(static_cast<std::size_t>(phase) - 1); }
};

struct StageCosts {
  ByPhase<double> task;
  ByPhase<double> message;  // that follows the task
};

struct GreedyRule {
  int most_held = 1;  // micro-batches between their forward and their weight task
  bool prefers_forward = false;
  double patience = 0;  // a gap shorter than this part of a weight task is left empty
};

// Always runs the task that can begin first. Weight tasks go where nothing else is ready.
class GreedyOrder {
 public:
  GreedyOrder(const std::vector<StageCosts>& costs, int micro_batches, GreedyRule rule)
      : costs_(costs),
        micro_batches_(micro_batches),
        rule_(rule),
        ends_(costs.size()),
        free_at_(costs.size()),
        schedule_(costs.size()) {
    while (const std::optional<TimedTask> next = earliest()) {
      const auto [phase, stage, micro_batch] = next->task;
      free_at_[stage] = next->begin + costs_[stage].task[phase];
      ends_[stage][phase].push_back(free_at_[stage]);
      schedule_[stage].push_back(next->task);
    }
  }

  [[nodiscard]] double seconds() const { return std::ranges::max(free_at_); }
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }

 private:
  [[nodiscard]] int done(int stage, Phase phase) const { return std::ssize(ends_[stage][phase]); }

  // When the stage's next task of this phase could begin; never, if that is not yet known.
  [[nodiscard]] double begin_of(int stage, Phase phase) const {
    const int next = done(stage, phase);
    const auto after = [&](int other, Phase before) -> double {
      if (next >= done(other, before)) return INFINITY;
      const double message = other == stage ? 0 : costs_[other].message[before];
      return std::max(free_at_[stage], ends_[other][before][next] + message);
    };

    if (phase == Phase::weight) return after(stage, Phase::backward);
    if (phase == Phase::backward) {
      const bool is_last = stage + 1 == std::ssize(costs_);
      return is_last ? after(stage, Phase::forward) : after(stage + 1, Phase::backward);
    }
    if (next == micro_batches_ || next - done(stage, Phase::weight) >= rule_.most_held) {
      return INFINITY;
    }
    return stage == 0 ? free_at_[0] : after(stage - 1, Phase::forward);
  }

  [[nodiscard]] TimedTask next_on(int stage) const {
    const double forward = begin_of(stage, Phase::forward);
    const double backward = begin_of(stage, Phase::backward);
    const double gap = std::min(forward, backward) - begin_of(stage, Phase::weight);

    const bool is_forward = forward < backward || (forward == backward && rule_.prefers_forward);
    Phase phase = is_forward ? Phase::forward : Phase::backward;
    if (gap > rule_.patience * costs_[stage].task[Phase::weight]) phase = Phase::weight;
    return {.task = {.phase = phase, .stage = stage, .micro_batch = done(stage, phase)},
            .begin = begin_of(stage, phase)};
  }

  [[nodiscard]] std::optional<TimedTask> earliest() const {
    std::optional<TimedTask> first;
    for (int stage = 0; stage < std::ssize(costs_); ++stage) {
      const TimedTask next = next_on(stage);
      if (next.begin < (first ? first->begin : INFINITY)) first = next;
    }
    return first;
  }

  const std::vector<StageCosts>& costs_;
  int micro_batches_;
  GreedyRule rule_;
  std::vector<ByPhase<std::vector<double>>> ends_;  // by stage, and then by micro-batch
  std::vector<double> free_at_;
  Schedule schedule_;
};

std::vector<StageCosts> stage_costs(const Graph& lowered, const Prices& prices, int stages) {
  std::vector<StageCosts> costs(stages);
  for (NodeId id = 0; id < std::ssize(lowered.nodes); ++id) {
    const Node& node = lowered.nodes[id];
    const NodePrice& price = prices.nodes[id];
    if (is_per_step(node.phase)) continue;

    StageCosts& stage = costs[node.stages[0]];
    if (node.op == &op::send) stage.message[node.phase] += price.link;
    stage.task[node.phase] += price.cause == Cause::tp ? price.link : price.busy;
  }
  return costs;
}

}  // namespace

std::vector<Schedule> search_orders(const Graph& lowered, const Prices& prices,
                                    const Strategy& strategy) {
  const int stages = strategy.mesh.pp;
  const std::vector<StageCosts> costs = stage_costs(lowered, prices, stages);

  std::vector<Schedule> orders;
  for (const int most_held : {2 * stages, (3 * stages + 1) / 2, stages}) {
    std::vector<GreedyOrder> tried;
    for (const bool prefers_forward : {false, true}) {
      for (const double patience : {0.0, 0.5, 1.0}) {
        tried.emplace_back(costs, strategy.micro_batches,
                           GreedyRule{most_held, prefers_forward, patience});
      }
    }
    const Schedule& best = std::ranges::min_element(tried, {}, &GreedyOrder::seconds)->schedule();
    if (orders.empty() || orders.back() != best) orders.push_back(best);
  }
  return orders;
}

}  // namespace plait
