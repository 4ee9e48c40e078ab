// The device becomes a cache whose every miss is known. A rank's instructions are cut into turns,
// each of which touches about as many offloaded bytes as the largest weight has. While one turn
// runs, the next one's buffers arrive and the last one's leave, so smaller tiles need less room.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compile/contents.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

// A buffer takes a turn to leave and a turn to return, so after a shorter pause it has not moved.
constexpr int shortest_absence = 3;

Offload depth_of(Content content) {
  switch (content) {
    case Content::optimizer: return Offload::optimizer;
    case Content::gradients: return Offload::gradients;
    case Content::weights: return Offload::weights;
    default: return Offload::activations;
  }
}

// Trained state always leaves, since the host updates it. Otherwise only what outlasts a phase is
// worth it.
void mark_offloaded(Graph& graph, Offload depth) {
  std::vector<std::set<Phase>> phases(graph.values.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const BufferId buffer : buffers_of(graph, {.subject = id})) {
      phases[buffer.value].insert(graph.nodes[id].phase);
    }
  }

  const std::vector<Content> contents = contents_of(graph);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    ValueInfo& value = graph.values[id];
    const bool lasts = value.lifetime == Lifetime::micro_batch
                           ? value.parameter < 0 && !value.is_input() && phases[id].size() > 1
                           : value.parameter >= 0 && value.overwrites == no_value;
    value.offloaded = is_trained_state(graph, value) || (lasts && depth_of(contents[id]) <= depth);
  }
}

// One stay of a buffer on the device, from its first use to its last.
struct Visit {
  std::size_t first = 0;
  std::size_t last = 0;
  bool writes = false;
};

class RankOffloader {
 public:
  RankOffloader(const Program& program, int rank, Offload depth)
      : program_(program), graph_(program.graph), rank_(rank), depth_(depth) {
    std::ranges::copy_if(program.ranks[rank], std::back_inserter(code_), [&](const Instruction& i) {
      return i.opcode != Opcode::free || !graph_.values[i.subject].offloaded;
    });
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      if (graph_.values[id].parameter >= 0) turn_bytes_ = std::max(turn_bytes_, bytes_of(id));
    }
  }

  Instructions run() {
    find_turns();
    finish_early();
    find_turns();

    before_.resize(code_.size() + 1);
    for (const auto& [buffer, visits] : find_visits()) {
      for (const Visit& visit : visits) arrange(buffer, visits, visit);
    }

    Instructions result;
    for (std::size_t i = 0; i <= code_.size(); ++i) {
      std::ranges::stable_sort(before_[i], {}, &Insertion::order);
      for (const Insertion& insertion : before_[i]) result.push_back(insertion.instruction);
      if (i < code_.size()) result.push_back(code_[i]);
    }
    return result;
  }

 private:
  // Between two instructions, buffers leave before others come, and in the order of their use.
  struct Insertion {
    std::pair<bool, std::size_t> order;
    Instruction instruction;
  };

  [[nodiscard]] Bytes bytes_of(ValueId id) const {
    const ValueInfo& value = graph_.values[id];
    return buffer_bytes(value.type, value.layout, program_.mesh, {.pp = rank_});
  }

  [[nodiscard]] std::vector<BufferId> offloaded_in(const Instruction& instruction) const {
    std::vector<BufferId> buffers = buffers_of(graph_, instruction);
    std::erase_if(buffers, [&](BufferId buffer) { return !graph_.values[buffer.value].offloaded; });
    return buffers;
  }

  [[nodiscard]] std::vector<BufferId> written_by(const Instruction& instruction) const {
    std::vector<BufferId> buffers;
    if (instruction.opcode == Opcode::free) return buffers;
    for (const ValueId output : graph_.nodes[instruction.subject].outputs) {
      const BufferId buffer = buffer_of(graph_, output, instruction.micro_batch);
      if (graph_.values[buffer.value].offloaded) buffers.push_back(buffer);
    }
    return buffers;
  }

  void find_turns() {
    turn_starts_ = {0};
    turn_of_.clear();
    std::set<BufferId> touched;
    Bytes bytes = 0;
    for (const Instruction& instruction : code_) {
      const std::vector<BufferId> buffers = offloaded_in(instruction);
      Bytes more = 0;
      for (const BufferId buffer : buffers) {
        if (!touched.contains(buffer)) more += bytes_of(buffer.value);
      }
      if (instruction.opcode != Opcode::wait) {
        if (more > 0 && bytes > 0 && bytes + more > turn_bytes_) {
          turn_starts_.push_back(turn_of_.size());
          touched.clear();
          bytes = 0;
        }
        touched.insert(buffers.begin(), buffers.end());
        bytes += more;
      }
      turn_of_.push_back(static_cast<int>(turn_starts_.size()) - 1);
    }
  }

  [[nodiscard]] std::size_t start_of(int turn) const {
    return turn < std::ssize(turn_starts_) ? turn_starts_[std::max(turn, 0)] : code_.size();
  }

  // A gather or a reduction would hold its buffers until they are next read, so it gets only a turn
  // to finish. A gradient's part of the norm is taken while the gradient is still there.
  void finish_early() {
    std::vector<std::pair<std::size_t, Instruction>> placed;
    std::map<NodeId, std::size_t> deadlines;
    std::map<BufferId, std::size_t> last_writes;
    for (const Instruction& instruction : code_) {
      std::size_t place = placed.size();
      const std::vector<BufferId> written = written_by(instruction);
      if (instruction.micro_batch == whole_step && instruction.opcode != Opcode::free) {
        const Node& node = graph_.nodes[instruction.subject];
        if (instruction.opcode == Opcode::start) {
          deadlines[instruction.subject] = start_of(turn_of_[place] + 2) - 1;
        } else if (instruction.opcode == Opcode::wait && !written.empty()) {
          place = std::min(place, deadlines.at(instruction.subject));
        } else if (node.op == &op::total) {
          const auto write = last_writes.find(buffer_of(graph_, node.inputs[0], whole_step));
          if (write != last_writes.end()) place = write->second;
        }
      }
      for (const BufferId buffer : written) last_writes[buffer] = place;
      placed.emplace_back(place, instruction);
    }

    std::ranges::stable_sort(placed, {}, [](const auto& entry) { return entry.first; });
    std::ranges::transform(placed, code_.begin(), [](const auto& entry) { return entry.second; });
  }

  std::map<BufferId, std::vector<Visit>> find_visits() {
    std::map<BufferId, std::vector<Visit>> visits;
    std::map<BufferId, int> in_flight;
    for (std::size_t i = 0; i < code_.size(); ++i) {
      const Instruction& instruction = code_[i];
      if (instruction.opcode == Opcode::free) continue;
      const Node& node = graph_.nodes[instruction.subject];
      if (runs_on_host(graph_, node)) {
        updates_[buffer_of(graph_, node.inputs[0], whole_step)] = i;
        updates_[{.value = node.outputs[0]}] = i;
        continue;
      }

      for (const BufferId buffer : offloaded_in(instruction)) {
        std::vector<Visit>& own = visits[buffer];
        const bool may_leave =
            in_flight[buffer] == 0 && (depth_ >= Offload::weights || !is_state(buffer));
        if (own.empty() ||
            (may_leave && turn_of_[i] - turn_of_[own.back().last] >= shortest_absence)) {
          own.push_back({.first = i});
        }
        own.back().last = i;
        if (node.op->transfer) in_flight[buffer] += instruction.opcode == Opcode::start ? 1 : -1;
      }
      for (const BufferId buffer : written_by(instruction)) visits[buffer].back().writes = true;
    }
    return visits;
  }

  [[nodiscard]] bool is_state(BufferId buffer) const {
    return graph_.values[buffer.value].lifetime == Lifetime::run;
  }

  void arrange(BufferId buffer, const std::vector<Visit>& visits, const Visit& visit) {
    const auto insert = [&](std::size_t place, Opcode opcode, bool arrives) {
      before_[place].push_back({.order = {arrives, arrives ? visit.first : visit.last},
                                .instruction = {opcode, buffer.value, buffer.micro_batch}});
    };

    if (is_state(buffer) || &visit != &visits.front()) {
      insert(start_of(turn_of_[visit.first] - 1), Opcode::fetch, true);
      insert(visit.first, Opcode::settle, true);
    }

    std::size_t end = visit.last + 1;
    const auto update = updates_.find(buffer);
    if (visit.writes && (&visit != &visits.back() || update != updates_.end())) {
      insert(end, Opcode::stash, false);
      end = start_of(turn_of_[visit.last] + 2);
      if (update != updates_.end()) end = std::min(end, update->second);
      insert(end, Opcode::settle, false);
    }
    insert(end, Opcode::free, false);
  }

  const Program& program_;
  const Graph& graph_;
  int rank_;
  Offload depth_;
  Bytes turn_bytes_ = 0;

  Instructions code_;
  std::vector<int> turn_of_;                    // by instruction
  std::vector<std::size_t> turn_starts_;        // by turn
  std::map<BufferId, std::size_t> updates_;     // where the host needs a gradient or a weight
  std::vector<std::vector<Insertion>> before_;  // by instruction
};

}  // namespace

Program offload(Program program, Offload depth) {
  if (depth == Offload::none) return program;
  mark_offloaded(program.graph, depth);
  for (int rank = 0; rank < program.mesh.pp; ++rank) {
    program.ranks[rank] = RankOffloader(program, rank, depth).run();
  }
  return program;
}

}  // namespace plait
