#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "compile/passes.h"

namespace plait {
namespace {

// The transfers in flight on one rank, and the buffers that they use.
class InFlight {
 public:
  InFlight(const Graph& graph, Instructions& result) : graph_(graph), result_(result) {}

  void start(const Instruction& transfer) {
    const std::vector<BufferId> buffers = buffers_of(graph_, transfer);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      uses_.emplace(buffers[i], Use{.transfer = result_.size() - 1, .writes = writes(transfer, i)});
    }
    pending_.insert(result_.size() - 1);
  }

  // Waits for those that write what `next` uses, or read what it writes.
  void make_way_for(const Instruction& next) {
    std::set<std::size_t> due;
    const std::vector<BufferId> buffers = buffers_of(graph_, next);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      for (auto [use, end] = uses_.equal_range(buffers[i]); use != end; ++use) {
        if (use->second.writes || writes(next, i)) due.insert(use->second.transfer);
      }
    }
    for (const std::size_t transfer : due) finish(transfer);
  }

  void wait_if_pending(Instruction wait) {
    wait.opcode = Opcode::start;
    const auto found = std::ranges::find(pending_, wait, [&](std::size_t i) { return result_[i]; });
    if (found != pending_.end()) finish(*found);
  }

  void wait_for_all() {
    while (!pending_.empty()) finish(*pending_.begin());
  }

 private:
  struct Use {
    std::size_t transfer = 0;  // the place of its start in the result
    bool writes = false;
  };

  [[nodiscard]] bool writes(const Instruction& instruction, std::size_t operand) const {
    return operand >= graph_.nodes[instruction.subject].inputs.size();
  }

  void finish(std::size_t transfer) {
    Instruction wait = result_[transfer];
    wait.opcode = Opcode::wait;
    result_.push_back(wait);
    pending_.erase(transfer);
    for (const BufferId buffer : buffers_of(graph_, wait)) {
      for (auto [use, end] = uses_.equal_range(buffer); use != end;) {
        use = use->second.transfer == transfer ? uses_.erase(use) : std::next(use);
      }
    }
  }

  const Graph& graph_;
  Instructions& result_;
  std::set<std::size_t> pending_;
  std::multimap<BufferId, Use> uses_;
};

Instructions add_waits(const Graph& graph, const Instructions& instructions) {
  Instructions result;
  InFlight in_flight(graph, result);
  for (const Instruction& instruction : instructions) {
    if (instruction.opcode == Opcode::wait) {
      in_flight.wait_if_pending(instruction);
      continue;
    }
    in_flight.make_way_for(instruction);
    result.push_back(instruction);
    if (instruction.opcode == Opcode::start) in_flight.start(instruction);
  }
  in_flight.wait_for_all();
  return result;
}

// Seen from the end, a buffer's first mention is its last use. A transfer's is its wait.
Instructions add_frees(const Graph& graph, const Instructions& instructions) {
  Instructions reversed;
  std::set<BufferId> seen;
  for (const Instruction& instruction : instructions | std::views::reverse) {
    for (const BufferId buffer : buffers_of(graph, instruction)) {
      if (!seen.insert(buffer).second || outlives_step(graph, buffer)) continue;
      reversed.push_back(
          {.opcode = Opcode::free, .subject = buffer.value, .micro_batch = buffer.micro_batch});
    }
    reversed.push_back(instruction);
  }
  return {reversed.rbegin(), reversed.rend()};
}

}  // namespace

Program add_lifetimes(Program program) {
  for (Instructions& instructions : program.ranks) {
    instructions = add_frees(program.graph, add_waits(program.graph, instructions));
  }
  return program;
}

}  // namespace plait
