// Legs are laid down in the order in which a simulation ends them, and a send and its receive at
// the same moment. All ranks therefore start their transfers in one order, and cannot deadlock even
// if every transfer blocks.
#include <algorithm>
#include <map>
#include <utility>

#include "compile/groups.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

class Unroller {
 public:
  Unroller(Graph graph, const Strategy& strategy)
      : program_{.mesh = strategy.mesh, .graph = std::move(graph)},
        overlaps_update_(strategy.overlaps_update()),
        sending_(strategy.mesh.pp) {
    program_.ranks.resize(strategy.mesh.pp);
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      const Node& node = nodes()[id];
      if (node.op == &op::receive) receives_[node.attributes.integer("message")] = id;
    }
  }

  Program run(const Schedule& schedule, const std::vector<Leg>& legs) {
    append_once(Phase::prepare);
    for (const TimedLeg& timed : time_schedule(schedule, legs)) append(legs[timed.leg], timed);
    append_once(Phase::update);

    if (overlaps_update_) {
      for (Instructions& instructions : program_.ranks) start_buckets_early(instructions);
    }
    return std::move(program_);
  }

 private:
  [[nodiscard]] const std::vector<Node>& nodes() const { return program_.graph.nodes; }

  Instruction append(int rank, NodeId id, int micro_batch) {
    const Opcode opcode = nodes()[id].op->transfer ? Opcode::start : Opcode::compute;
    program_.ranks[rank].push_back({.opcode = opcode, .subject = id, .micro_batch = micro_batch});
    return program_.ranks[rank].back();
  }

  void append_once(Phase phase) {
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      if (nodes()[id].phase != phase) continue;
      for (const int rank : nodes()[id].stages) {
        const Instruction begun = append(rank, id, whole_step);
        if (begun.opcode == Opcode::start && !overlaps_update_) append_wait(rank, begun);
      }
    }
  }

  void append_wait(int rank, Instruction transfer) {
    transfer.opcode = Opcode::wait;
    program_.ranks[rank].push_back(transfer);
  }

  void append(const Leg& leg, const TimedLeg& timed) {
    const int rank = rank_of_stage(leg.stage, program_.mesh.pp);
    for (const NodeId id : leg.nodes) append(rank, id, timed.micro_batch);
    program_.micro_batches = std::max(program_.micro_batches, timed.micro_batch + 1);

    // Nothing reads a send's result, so say here when to wait: one task later.
    auto& [earlier, current] = sending_[rank];
    if (timed.ends_task) {
      for (const Instruction& send : std::exchange(earlier, {})) append_wait(rank, send);
    }
    for (const NodeId id : leg.sends) {
      const Node& send = nodes()[id];
      current.push_back(append(rank, id, timed.micro_batch));
      append(peer_of(send), receives_.at(send.attributes.integer("message")), timed.micro_batch);
    }
    if (timed.ends_task) std::swap(earlier, current);
  }

  // A bucket's ranks all run this same list, so it may start anywhere after its last gradient. One
  // that spans pipeline ranks keeps its place in the global order.
  void start_buckets_early(Instructions& instructions) const {
    const Graph& graph = program_.graph;
    std::vector<std::size_t> last_write(graph.values.size());
    std::vector<std::pair<std::size_t, Instruction>> placed;

    for (const Instruction& instruction : instructions) {
      const Node& node = nodes()[instruction.subject];
      std::size_t place = placed.size();
      if (node.op->transfer && node.phase == Phase::update && !node.over.has(Axis::pp) &&
          graph.values[node.inputs[0]].lifetime == Lifetime::sum) {
        place = 0;
        for (const ValueId input : node.inputs) place = std::max(place, last_write[input]);
      }
      for (const ValueId output : node.outputs) last_write[output] = placed.size();
      placed.emplace_back(place, instruction);
    }

    std::ranges::stable_sort(placed, {}, [](const auto& entry) { return entry.first; });
    std::ranges::transform(placed, instructions.begin(),
                           [](const auto& entry) { return entry.second; });
  }

  Program program_;
  bool overlaps_update_;
  std::map<std::int64_t, NodeId> receives_;  // by message

  // For each rank, the sends of its last task and of the one under way.
  std::vector<std::pair<Instructions, Instructions>> sending_;
};

}  // namespace

Program unroll(Graph graph, const Strategy& strategy, const Schedule& schedule) {
  const std::vector<Leg> legs = legs_of(graph, stage_count(schedule), has_weight_tasks(schedule));
  if (!has_weight_tasks(schedule)) {
    for (Node& node : graph.nodes) {
      if (node.phase == Phase::weight) node.phase = Phase::backward;
    }
  }
  return Unroller(std::move(graph), strategy).run(schedule, legs);
}

}  // namespace plait
