#include "compile/memory.h"

#include <algorithm>
#include <numeric>
#include <set>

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

class MemoryPlanner {
 public:
  MemoryPlanner(const Program& program, const Place& place)
      : graph_(program.graph), code_(program.ranks[place.pp]), contents_(contents_of(graph_)) {
    for (const ValueInfo& value : graph_.values) {
      bytes_.push_back(
          std::max<Bytes>(buffer_bytes(value.type, value.layout, program.mesh, place), 1));
    }
  }

  MemoryPlan run() {
    place_state();
    plan_.state = offsets_.peak();
    plan_.offloaded_state = homes_.peak();

    std::map<BufferId, const Instruction*> last_fetches;
    for (const Instruction& instruction : code_) {
      if (instruction.opcode != Opcode::fetch) continue;
      last_fetches[{instruction.subject, instruction.micro_batch}] = &instruction;
    }

    for (const Instruction& instruction : code_) {
      const BufferId subject{instruction.subject, instruction.micro_batch};
      if (instruction.opcode == Opcode::free) {
        release(subject);
        continue;
      }
      for (const BufferId buffer : buffers_of(graph_, instruction)) allocate(buffer);
      if (instruction.opcode == Opcode::stash) find_home(subject);

      // Fetches and stashes run in order, so a later stash may take this home at once.
      if (instruction.opcode == Opcode::fetch && subject.micro_batch != whole_step &&
          last_fetches[subject] == &instruction) {
        homes_.give_back(plan_.homes.at(subject).offset, plan_.homes.at(subject).size);
      }
    }
    plan_.total = offsets_.peak();
    plan_.offloaded = homes_.peak();
    return std::move(plan_);
  }

 private:
  void place_state() {
    for (const auto& [opcode, subject, micro_batch] : code_) {
      if (is_about_buffer(opcode) || micro_batch > 0) continue;
      for (const auto* operands : {&graph_.nodes[subject].inputs, &graph_.nodes[subject].outputs}) {
        for (const ValueId id : *operands) {
          if (graph_.values[id].lifetime != Lifetime::run) continue;
          graph_.values[id].offloaded ? find_home({.value = id}) : allocate({.value = id});
        }
      }
    }
  }

  void allocate(BufferId buffer) {
    if (!present_.insert(buffer).second) return;
    const Bytes size = round_up(bytes_[buffer.value], alignment);
    plan_.slots[buffer].push_back({.offset = offsets_.take(size), .size = size});

    in_use_.at(static_cast<std::size_t>(contents_[buffer.value])) += size;
    const auto sum = [](const auto& sizes) { return std::reduce(sizes.begin(), sizes.end()); };
    if (sum(in_use_) > sum(plan_.fullest)) plan_.fullest = in_use_;
  }

  void release(BufferId buffer) {
    const auto [offset, size] = plan_.slots.at(buffer).back();
    offsets_.give_back(offset, size);
    present_.erase(buffer);
    in_use_.at(static_cast<std::size_t>(contents_[buffer.value])) -= size;
  }

  void find_home(BufferId buffer) {
    if (plan_.homes.contains(buffer)) return;
    const Bytes size = round_up(bytes_[buffer.value], home_alignment);
    plan_.homes[buffer] = {.offset = homes_.take(size), .size = size};
  }

  const Graph& graph_;
  const Instructions& code_;
  std::vector<Content> contents_;
  std::vector<Bytes> bytes_;  // by value

  MemoryPlan plan_;
  Offsets offsets_;
  Offsets homes_;
  std::set<BufferId> present_;
  std::array<Bytes, 4> in_use_{};
};

}  // namespace

MemoryPlan plan_memory(const Program& program, const Place& place) {
  return MemoryPlanner(program, place).run();
}

}  // namespace plait
