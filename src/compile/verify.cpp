// The verifier trusts no pass: it replays the finished program, and knows only what instructions
// mean.
#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "compile/groups.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

// Follows what each buffer of one rank holds.
class BufferCheck {
 public:
  BufferCheck(const Program& program, int rank) : graph_(program.graph), rank_(rank) {}

  void step(const Instruction& instruction) {
    now_ = instruction;
    const auto [opcode, subject, micro_batch] = instruction;
    switch (opcode) {
      case Opcode::free: return release(subject);
      case Opcode::fetch: return fetch(subject);
      case Opcode::stash: return stash(subject);
      case Opcode::settle: return settle(subject);
      default: break;
    }

    const Node& node = graph_.nodes[subject];
    if (runs_on_host(graph_, node)) return update_at_home(node);
    require(node.op->transfer == (opcode != Opcode::compute), "has the wrong opcode for its op");
    if (opcode == Opcode::wait) {
      require(in_flight_.erase({subject, micro_batch}) == 1, "waits for nothing");
      mark_in_flight(node, -1);
      return;
    }

    for (const ValueId input : node.inputs) read(input);
    for (const ValueId output : node.outputs) write(output);
    if (opcode == Opcode::start) {
      in_flight_.emplace(subject, micro_batch);
      mark_in_flight(node, +1);
    }
  }

  void finish() const {
    if (!in_flight_.empty()) {
      fail("verify: rank {} never waits for node {}", rank_, in_flight_.begin()->first);
    }
    for (const auto& [id, buffer] : buffers_) {
      if (!buffer.is_freed && !outlives_step(graph_, id)) {
        fail("verify: rank {} never frees %{}", rank_, id.value);
      }
    }
  }

 private:
  struct Buffer {
    ValueId holds = no_value;
    bool was_read = false;
    bool is_freed = false;
    int transfers_reading = 0;
    int transfers_writing = 0;

    // Only for an offloaded buffer.
    ValueId at_home = no_value;  // what its home holds, unless the device has something newer
    std::optional<Opcode> moving;
  };

  void require(bool condition, std::string_view fault) const {
    if (!condition) fail("verify: on rank {}, `{}` {}", rank_, to_text(graph_, now_), fault);
  }

  Buffer& find(ValueId value) {
    const auto [entry, is_new] = buffers_.try_emplace(buffer_of(graph_, value, now_.micro_batch));
    const ValueInfo& info = graph_.values[value];
    if (!is_new) return entry->second;

    if (info.lifetime == Lifetime::run && info.offloaded) {
      entry->second = {.is_freed = true, .at_home = value};
    } else if (info.is_input() || info.lifetime == Lifetime::sum ||
               info.lifetime == Lifetime::run) {
      entry->second.holds = value;
    }
    return entry->second;
  }

  Buffer& buffer(ValueId value) {
    Buffer& held = find(value);
    require(!held.is_freed, "uses a buffer after it is freed");
    require(held.transfers_writing == 0 && held.moving != Opcode::fetch,
            "uses a buffer before its wait");
    return held;
  }

  void read(ValueId value) {
    Buffer& held = buffer(value);
    require(held.holds == value, "reads a value that is not written yet, or is overwritten");
    held.was_read = true;
  }

  void write(ValueId value) {
    Buffer& held = buffer(value);
    require(held.transfers_reading == 0 && !held.moving, "writes a buffer that is in flight");
    require(graph_.values[value].lifetime != Lifetime::sum || !held.was_read,
            "adds to a sum that is already read");
    held.holds = value;
    held.at_home = no_value;
  }

  void release(ValueId value) {
    Buffer& held = buffer(value);
    require(held.holds != no_value, "frees a buffer that was never used");
    require(held.transfers_reading == 0 && !held.moving, "frees a buffer that is in flight");
    require(!outlives_step(graph_, buffer_of(graph_, value, now_.micro_batch)),
            "frees state or a result");
    held.is_freed = true;
  }

  void fetch(ValueId value) {
    Buffer& held = find(value);
    require(held.is_freed, "fetches a buffer that is on the device");
    require(held.at_home != no_value, "fetches what was not stashed after its last write");
    held.is_freed = false;
    held.holds = held.at_home;
    held.moving = Opcode::fetch;
  }

  void stash(ValueId value) {
    Buffer& held = buffer(value);
    require(graph_.values[value].offloaded, "stashes a value that has no home");
    require(held.holds != no_value && !held.moving, "stashes a buffer that is empty or in flight");
    held.moving = Opcode::stash;
  }

  void settle(ValueId value) {
    Buffer& held = find(value);
    require(held.moving.has_value(), "waits for nothing");
    held.moving.reset();
    held.at_home = held.holds;
  }

  void update_at_home(const Node& node) {
    for (const ValueId input : node.inputs) {
      if (graph_.values[buffer_of(graph_, input, whole_step).value].offloaded) {
        require(find(input).at_home == input, "reads what was not stashed after its last write");
      } else {
        read(input);
      }
    }
    for (const ValueId output : node.outputs) {
      require(find(output).is_freed, "updates state of which the device has a copy");
    }
  }

  void mark_in_flight(const Node& node, int change) {
    for (const ValueId input : node.inputs) {
      buffers_.at(buffer_of(graph_, input, now_.micro_batch)).transfers_reading += change;
    }
    for (const ValueId output : node.outputs) {
      buffers_.at(buffer_of(graph_, output, now_.micro_batch)).transfers_writing += change;
    }
  }

  const Graph& graph_;
  int rank_;
  Instruction now_;
  std::map<BufferId, Buffer> buffers_;
  std::set<std::pair<NodeId, int>> in_flight_;
};

// Each node runs once on each of its ranks: for the step, or for every micro-batch.
void check_coverage(const Program& program, int rank) {
  std::set<std::pair<NodeId, int>> runs;
  std::vector<int> counts(program.graph.nodes.size());
  for (const auto& [opcode, subject, micro_batch] : program.ranks[rank]) {
    if (opcode != Opcode::compute && opcode != Opcode::start) continue;
    if (!runs.emplace(subject, micro_batch).second) {
      fail("verify: rank {} runs node {} twice", rank, subject);
    }
    ++counts[subject];
  }

  for (NodeId id = 0; id < std::ssize(counts); ++id) {
    const Node& node = program.graph.nodes[id];
    int wanted = is_per_step(node.phase) ? 1 : program.micro_batches;
    if (!runs_on(node, rank, program.mesh.pp)) wanted = 0;
    if (counts[id] != wanted) {
      fail("verify: rank {} runs node {} ({}) {} times instead of {}", rank, id, node.op->name,
           counts[id], wanted);
    }
  }
}

// One node updates each weight, on every rank that holds it, from a gradient that is complete.
void check_updates(const Program& program) {
  const Graph& graph = program.graph;
  const auto writers = writers_of(graph);
  const auto holders = holders_of_parameters(graph, program.mesh.pp);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const int parameter = graph.values[id].parameter;
    if (graph.values[id].lifetime != Lifetime::run || parameter < 0) continue;
    const std::string& name = graph.parameters[parameter].name;
    if (graph.parameters[parameter].frozen || !graph.results.contains("grad_norm")) {
      if (!writers[id].empty()) fail("verify: '{}' is written, but is not being trained", name);
      continue;
    }
    if (writers[id].size() != 1 || graph.nodes[writers[id][0]].stages != holders[parameter]) {
      fail("verify: '{}' is not updated exactly once on each rank that holds it", name);
    }
    if (!graph.values[graph.nodes[writers[id][0]].inputs[0]].layout.partial.empty()) {
      fail("verify: '{}' is updated from a gradient that is not reduced", name);
    }
  }
}

// Assumes the least of a transport: each rank has one queue, and the transfer at its head blocks
// until it heads the queues of all its ranks.
class TransferCheck {
 public:
  explicit TransferCheck(const Program& program) : graph_(program.graph) {
    for (const Instructions& instructions : program.ranks) {
      std::ranges::copy_if(instructions, std::back_inserter(queues_.emplace_back()),
                           [](const Instruction& i) { return i.opcode == Opcode::start; });
    }
  }

  void run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < std::ssize(queues_); ++rank) {
        while (complete_head(rank)) moved = true;
      }
    }
    for (int rank = 0; rank < std::ssize(queues_); ++rank) {
      if (queues_[rank].empty()) continue;
      fail("verify: deadlock, as no rank matches `{}` on rank {}",
           to_text(graph_, queues_[rank].front()), rank);
    }
  }

 private:
  [[nodiscard]] bool matches(const Instruction& own, int rank, const Instruction& other) const {
    const Node& node = graph_.nodes[own.subject];
    if (node.op != &op::send) return own == other;

    const Node& receive = graph_.nodes[other.subject];
    return receive.op == &op::receive && own.micro_batch == other.micro_batch &&
           receive.attributes == node.attributes.with("peer", std::int64_t{rank}) &&
           graph_.values[receive.outputs[0]].type == graph_.values[node.inputs[0]].type &&
           graph_.values[receive.outputs[0]].layout == graph_.values[node.inputs[0]].layout;
  }

  bool complete_head(int rank) {
    if (queues_[rank].empty()) return false;
    const Instruction head = queues_[rank].front();
    const Node& node = graph_.nodes[head.subject];
    if (node.op == &op::receive) return false;  // its sender completes it

    // Along the other axes all ranks run this very list, so they match by construction.
    std::vector<int> peers;
    if (node.over.has(Axis::pp)) {
      peers = node.stages;
    } else if (node.op == &op::send) {
      peers.push_back(peer_of(node));
    }
    std::erase(peers, rank);

    for (const int peer : peers) {
      if (queues_.at(peer).empty() || !matches(head, rank, queues_[peer].front())) return false;
    }
    for (const int peer : peers) queues_[peer].pop_front();
    queues_[rank].pop_front();
    return true;
  }

  const Graph& graph_;
  std::vector<std::deque<Instruction>> queues_;
};

void check_reshards(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.op != &op::reshard) continue;
    const ValueId from = node.inputs[0];
    if (graph.values[from].layout.flat > 1 || graph.values[node.outputs[0]].layout.flat > 1) {
      fail("verify: %{} is resharded, which works only on shares that ZeRO has not cut", from);
    }
  }
}

}  // namespace

void verify(const Program& program) {
  if (std::ssize(program.ranks) != program.mesh.pp) {
    fail("verify: {} lists for {} pipeline ranks", program.ranks.size(), program.mesh.pp);
  }
  TransferCheck(program).run();
  check_reshards(program.graph);
  check_updates(program);
  for (int rank = 0; rank < program.mesh.pp; ++rank) {
    check_coverage(program, rank);
    BufferCheck buffers(program, rank);
    for (const Instruction& instruction : program.ranks[rank]) buffers.step(instruction);
    buffers.finish();
  }
}

}  // namespace plait
