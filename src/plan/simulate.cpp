#include "plan/simulate.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "graph/op.h"

namespace plait {
namespace {

using Kind = ForecastSpan::Kind;

constexpr double not_started = -1;

// When each of a rank's resources is next free.
struct RankClocks {
  std::size_t next = 0;  // instruction
  double host = 0;
  double device = 0;
  double inner_link = 0;
  double network = 0;
  double outbox = 0;  // of messages to other stages, which never queue behind a collective
  double store = 0;
  const NodePrice* collective = nullptr;  // the last that it started
  std::map<BufferId, double> moves;       // when each fetch or stash in flight ends
};

class Simulator {
 public:
  Simulator(const Program& program, const Prices& prices, ForecastTimeline* timeline)
      : program_(program),
        nodes_(program.graph.nodes),
        prices_(prices),
        timeline_(timeline),
        ranks_(program.mesh.pp),
        first_slots_(nodes_.size()),
        partners_(nodes_.size(), -1) {
    if (timeline_ != nullptr) timeline_->assign(ranks_.size(), {});

    std::map<std::int64_t, NodeId> messages;
    for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      if (!node.op->transfer) continue;
      first_slots_[id] = begins_.size();
      const int slots = is_per_step(node.phase) ? program.mesh.pp : program.micro_batches;
      begins_.insert(begins_.end(), slots, not_started);

      if (!node.over.empty()) continue;
      const auto [other, is_new] = messages.try_emplace(node.attributes.integer("message"), id);
      partners_[id] = other->second;
      partners_[other->second] = id;
    }
  }

  Simulation run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (rank_ = 0; rank_ < std::ssize(ranks_); ++rank_) moved |= advance();
    }

    result_.seconds = std::ranges::max(ranks_, {}, &RankClocks::device).device;
    for (rank_ = 0; rank_ < std::ssize(ranks_); ++rank_) {
      if (clocks().next < program_.ranks[rank_].size()) {
        fail("the simulation is stuck at instruction {} of rank {}", clocks().next, rank_);
      }
      pass_time(Cause::pp, result_.seconds);
    }
    for (double& seconds : result_.causes) seconds /= static_cast<double>(ranks_.size());
    return result_;
  }

 private:
  RankClocks& clocks() { return ranks_[rank_]; }

  // Runs the rank until it waits for one that is not there yet, and says whether it moved.
  bool advance() {
    const Instructions& code = program_.ranks[rank_];
    std::size_t& next = clocks().next;
    const std::size_t first = next;
    for (; next < code.size(); ++next) {
      const Instruction& instruction = code[next];
      if (instruction.opcode == Opcode::wait && !wait(instruction)) break;
      switch (instruction.opcode) {
        case Opcode::compute: compute(instruction); break;
        case Opcode::start: start(instruction); break;
        case Opcode::fetch:
        case Opcode::stash: move(instruction); break;
        case Opcode::settle: settle(instruction); break;
        default: break;
      }
    }
    return next > first;
  }

  // Moves the device's clock on to `end`, unless it is past it.
  void pass_time(Cause cause, double end) {
    double& device = clocks().device;
    if (end <= device) return;
    result_.causes[static_cast<std::size_t>(cause)] += end - device;
    device = end;
  }

  void note(Kind kind, const Instruction& instruction, double begin, double end) {
    if (timeline_ == nullptr || end <= begin) return;
    (*timeline_)[rank_].push_back(
        {.kind = kind, .instruction = instruction, .begin = begin, .end = end});
  }

  void issue(const NodePrice& price) { pass_time(Cause::launch, clocks().host += price.launch); }

  void compute(const Instruction& instruction) {
    const NodePrice& price = prices_.nodes[instruction.subject];
    issue(price);

    RankClocks& own = clocks();
    const double begin = own.device;
    const double beside =
        std::clamp(std::max(own.inner_link, own.network) - begin, 0.0, price.busy);
    pass_time(price.cause, begin + price.busy);
    if (own.collective != nullptr) {
      pass_time(own.collective->cause, own.device + (own.collective->drag * beside));
    }
    note(Kind::compute, instruction, begin, own.device);
    if (price.holds_host) own.host = own.device;
  }

  // When one rank was ready for a transfer.
  double& begin_of(NodeId node, int micro_batch, int rank) {
    return begins_[first_slots_[node] + (micro_batch == whole_step ? rank : micro_batch)];
  }

  void start(const Instruction& instruction) {
    const NodePrice& price = prices_.nodes[instruction.subject];
    const Op* const op = nodes_[instruction.subject].op;
    issue(price);

    RankClocks& own = clocks();
    double begin = own.device;
    if (op != &op::receive) {
      double& collectives = price.crosses_nodes ? own.network : own.inner_link;
      double& lane = op == &op::send ? own.outbox : collectives;
      begin = std::max(begin, lane);
      lane = begin + price.link;
    }
    if (partners_[instruction.subject] < 0) own.collective = &price;
    begin_of(instruction.subject, instruction.micro_batch, rank_) = begin;
    note(Kind::wait, instruction, own.device, own.device + price.busy);
    pass_time(price.cause, own.device + price.busy);
  }

  // A transfer between pipeline ranks begins when the last of them is ready.
  bool wait(const Instruction& instruction) {
    const NodeId id = instruction.subject;
    double begin = begin_of(id, instruction.micro_batch, rank_);
    bool all_have_started = true;
    const auto meet = [&](NodeId node, int rank) {
      const double other = begin_of(node, instruction.micro_batch, rank);
      all_have_started &= other != not_started;
      begin = std::max(begin, other);
    };
    if (partners_[id] >= 0) meet(partners_[id], rank_);
    if (nodes_[id].over.has(Axis::pp)) {
      for (const int rank : nodes_[id].stages) meet(id, rank);
    }
    if (!all_have_started) return false;

    const NodePrice& price = prices_.nodes[id];
    const double end = begin + price.link;
    note(Kind::transfer, instruction, begin, end);
    note(Kind::wait, instruction, clocks().device, end);
    pass_time(price.cause, end);
    if (price.holds_host) clocks().host = clocks().device;
    return true;
  }

  void move(const Instruction& instruction) {
    const StorePrice& store = prices_.stores[rank_];
    const double seconds = prices_.value_bytes[instruction.subject] / store.rate;
    RankClocks& own = clocks();
    const double begin = std::max(own.device, own.store);
    own.moves[{instruction.subject, instruction.micro_batch}] = own.store = begin + seconds;
    note(Kind::transfer, instruction, begin, own.store);
    pass_time(Cause::offload, own.device + (store.interference * seconds));
  }

  void settle(const Instruction& instruction) {
    const auto moved = clocks().moves.extract({instruction.subject, instruction.micro_batch});
    if (!moved) return;
    note(Kind::wait, instruction, clocks().device, moved.mapped());
    pass_time(Cause::offload, moved.mapped());
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  const Prices& prices_;
  ForecastTimeline* timeline_;

  std::vector<RankClocks> ranks_;
  int rank_ = 0;                          // the one that is running
  std::vector<double> begins_;            // for each transfer, by micro-batch or else by rank
  std::vector<std::size_t> first_slots_;  // in `begins_`, by node
  std::vector<NodeId> partners_;          // each send's receive, and the reverse
  Simulation result_;
};

}  // namespace

Simulation simulate(const Program& program, const Prices& prices, ForecastTimeline* timeline) {
  return Simulator(program, prices, timeline).run();
}

}  // namespace plait
