#include <algorithm>
#include <ranges>
#include <set>

#include "compile/passes.h"

namespace plait {
namespace {

bool touches(const Graph& graph, const Instruction& instruction, std::vector<ValueId> Node::* side,
             BufferId buffer) {
  return std::ranges::any_of(graph.nodes[instruction.subject].*side, [&](ValueId value) {
    return buffer_of(graph, value, instruction.micro_batch) == buffer;
  });
}

// Whether `next` uses what `transfer` writes, or writes what it reads.
bool conflicts(const Graph& graph, const Instruction& transfer, const Instruction& next) {
  const auto any_in = [&](std::vector<ValueId> Node::* own, std::vector<ValueId> Node::* other) {
    return std::ranges::any_of(graph.nodes[next.subject].*own, [&](ValueId value) {
      return touches(graph, transfer, other, buffer_of(graph, value, next.micro_batch));
    });
  };
  return any_in(&Node::inputs, &Node::outputs) || any_in(&Node::outputs, &Node::outputs) ||
         any_in(&Node::outputs, &Node::inputs);
}

Instructions add_waits(const Graph& graph, const Instructions& instructions) {
  Instructions result;
  Instructions pending;  // the waits of the transfers in flight
  for (const Instruction& instruction : instructions) {
    if (instruction.opcode == Opcode::wait) {
      if (std::erase(pending, instruction) > 0) result.push_back(instruction);
      continue;
    }

    const auto due = std::ranges::stable_partition(
        pending, [&](const Instruction& wait) { return !conflicts(graph, wait, instruction); });
    result.insert(result.end(), due.begin(), due.end());
    pending.erase(due.begin(), due.end());

    result.push_back(instruction);
    if (instruction.opcode == Opcode::start)
      pending.emplace_back(instruction).opcode = Opcode::wait;
  }
  result.insert(result.end(), pending.begin(), pending.end());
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
