#include "compile/memory.h"

#include <algorithm>

#include "graph/share.h"

namespace plait {
namespace {

constexpr Bytes alignment = 256;

// A best-fit allocator of offsets. A model repeats a few sizes, so its gaps are filled again.
class Offsets {
 public:
  Bytes take(Bytes size) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= size && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      top_ += size;
      peak_ = std::max(peak_, top_);
      return top_ - size;
    }

    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > size) gaps_[offset + size] = room - size;
    return offset;
  }

  void give_back(Bytes offset, Bytes size) {
    if (const auto after = gaps_.extract(offset + size)) size += after.mapped();
    if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        size += before->second;
        gaps_.erase(before);
      }
    }

    if (offset + size == top_) {
      top_ = offset;
    } else {
      gaps_[offset] = size;
    }
  }

  [[nodiscard]] Bytes peak() const { return peak_; }

 private:
  std::map<Bytes, Bytes> gaps_;  // sizes by offset, all below the top
  Bytes top_ = 0;
  Bytes peak_ = 0;
};

}  // namespace

MemoryPlan plan_memory(const Program& program, const Place& place) {
  const Graph& graph = program.graph;
  const Instructions& instructions = program.ranks[place.pp];
  MemoryPlan plan;
  Offsets offsets;

  const auto allocate = [&](BufferId buffer) {
    if (plan.slots.contains(buffer)) return;
    const ValueInfo& value = graph.values[buffer.value];
    const Bytes bytes = buffer_bytes(value.type, value.layout, program.mesh, place);
    const Bytes size = round_up(std::max<Bytes>(bytes, 1), alignment);
    plan.slots[buffer] = {.offset = offsets.take(size), .size = size};
  };

  for (const Instruction& instruction : instructions) {
    if (instruction.opcode != Opcode::compute || instruction.micro_batch != whole_step) continue;
    for (const BufferId buffer : buffers_of(graph, instruction)) {
      if (graph.values[buffer.value].lifetime == Lifetime::run) allocate(buffer);
    }
  }
  plan.state = offsets.peak();

  for (const Instruction& instruction : instructions) {
    if (instruction.opcode == Opcode::free) {
      const auto [offset, size] = plan.slots.at({instruction.subject, instruction.micro_batch});
      offsets.give_back(offset, size);
    } else {
      std::ranges::for_each(buffers_of(graph, instruction), allocate);
    }
  }
  plan.total = offsets.peak();
  return plan;
}

}  // namespace plait
