#include "runtime/timeline.h"

#include <utility>

#include "base/error.h"
#include "compile/schedule.h"
#include "graph/op.h"

namespace plait {

void Timeline::note_offload(const Instruction& instruction, Clock::time_point begin) {
  const BufferId buffer{instruction.subject, instruction.micro_batch};
  if (instruction.opcode != Opcode::settle) {
    moving_[buffer] = {instruction.opcode, begin};
    return;
  }
  const auto [opcode, started] = moving_.at(buffer);
  const char* const name = opcode == Opcode::fetch ? "fetch" : "stash";
  activities_.push_back({.kind = Activity::Kind::wait, .name = name, .begin = begin, .end = last_});
  activities_.push_back(
      {.kind = Activity::Kind::transfer, .name = name, .begin = started, .end = last_});
}

void Timeline::finished(const Instruction& instruction) {
  const auto [opcode, subject, micro_batch] = instruction;
  const Clock::time_point begin = std::exchange(last_, Clock::now());
  if (opcode == Opcode::free) return;
  if (is_about_buffer(opcode)) return note_offload(instruction, begin);
  if (opcode == Opcode::start) {
    started_[{subject, micro_batch}] = begin;
    return;
  }

  // Such as "matmul B3": the backward pass of micro-batch 3.
  const Node& node = graph_.nodes[subject];
  std::string name(node.op->name);
  if (micro_batch != whole_step) name += text(" {}{}", letter_of(node.phase), micro_batch);

  const auto record = [&](Activity::Kind kind, Clock::time_point from) {
    activities_.push_back({.kind = kind, .name = name, .begin = from, .end = last_});
  };
  if (opcode == Opcode::compute) {
    record(Activity::Kind::compute, begin);
  } else {
    record(Activity::Kind::wait, begin);
    record(Activity::Kind::transfer, started_.at({subject, micro_batch}));
  }
}

}  // namespace plait
