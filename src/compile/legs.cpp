#include "compile/legs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

constexpr int no_leg = -1;

class LegCutter {
 public:
  LegCutter(const Graph& graph, int stages, bool weight_tasks)
      : graph_(graph),
        weight_tasks_(weight_tasks),
        is_sent_(graph.values.size()),
        writer_(graph.values.size(), no_leg) {
    for (const Node& node : graph.nodes) {
      if (node.op == &op::send) is_sent_[node.inputs[0]] = true;
    }
    for (int stage = 0; stage < stages; ++stage) {
      for (const Phase phase : {Phase::forward, Phase::backward, Phase::weight}) open(phase, stage);
    }
  }

  std::vector<Leg> run() {
    std::map<std::int64_t, int> senders;  // by message
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      if (node.op == &op::send) {
        const int leg = senders[node.attributes.integer("message")] = writer_[node.inputs[0]];
        legs_[leg].sends.push_back(id);
        legs_[leg].cost += cost_of(graph_, node);
      } else if (node.op == &op::receive) {
        writer_[node.outputs[0]] = senders.at(node.attributes.integer("message"));
      } else if (!is_per_step(node.phase)) {
        append(id, node);
      }
    }

    for (Leg& leg : legs_) {
      if (leg.phase == Phase::forward) continue;
      const Phase before = leg.phase == Phase::weight ? Phase::backward : Phase::forward;
      leg.after.push_back(open_.at({before, leg.stage}).leg);
    }
    return std::move(legs_);
  }

 private:
  // A task's last leg so far.
  struct Open {
    int leg = no_leg;
    bool has_work = false;
    bool has_news = false;  // for another rank
  };

  void open(Phase phase, int stage) {
    open_[{phase, stage}] = {.leg = static_cast<int>(legs_.size())};
    legs_.push_back({.phase = phase, .stage = stage});
  }

  // The legs of other stages that `node` reads from, unless its stage has waited for them already.
  std::vector<int> new_sources(const Node& node, Phase phase) {
    std::vector<int> sources;
    for (const ValueId input : node.inputs) {
      const int source = writer_[input];
      if (source == no_leg || legs_[source].stage == node.stages[0]) continue;
      const auto [awaited, is_new] = awaited_in_.try_emplace({node.stages[0], source}, phase);
      if (!is_new && awaited->second <= phase) continue;
      awaited->second = phase;
      sources.push_back(source);
    }
    return sources;
  }

  // A message does not wait for work that comes after it, nor work for a message that it does not
  // read. A weight's gradient does not count: it is the schedule that decides when that runs.
  void append(NodeId id, const Node& node) {
    const Phase phase =
        node.phase == Phase::weight && !weight_tasks_ ? Phase::backward : node.phase;
    const bool is_work = node.op->flops != nullptr && node.phase != Phase::weight;
    const std::vector<int> sources = new_sources(node, phase);

    Open& last = open_.at({phase, node.stages[0]});
    if ((is_work && last.has_news) || (!sources.empty() && last.has_work)) {
      open(phase, node.stages[0]);
    }
    Leg& leg = legs_[last.leg];
    leg.nodes.push_back(id);
    leg.cost += cost_of(graph_, node);
    leg.after.insert(leg.after.end(), sources.begin(), sources.end());

    last.has_work |= is_work;
    for (const ValueId output : node.outputs) {
      if (graph_.values[output].lifetime == Lifetime::micro_batch) writer_[output] = last.leg;
      last.has_news |= is_sent_[output];
    }
  }

  const Graph& graph_;
  bool weight_tasks_;
  std::vector<bool> is_sent_;  // by value
  std::vector<int> writer_;    // by value: the leg that makes it, on whatever rank
  std::vector<Leg> legs_;
  std::map<std::pair<Phase, int>, Open> open_;       // by phase and stage
  std::map<std::pair<int, int>, Phase> awaited_in_;  // by stage, and the leg that it waits for
};

}  // namespace

std::vector<Leg> legs_of(const Graph& lowered, int stages, bool weight_tasks) {
  return LegCutter(lowered, stages, weight_tasks).run();
}

TaskLegs legs_by_task(const std::vector<Leg>& legs) {
  TaskLegs tasks;
  for (int leg = 0; leg < std::ssize(legs); ++leg) {
    tasks[{legs[leg].phase, legs[leg].stage}].push_back(leg);
  }
  return tasks;
}

}  // namespace plait
