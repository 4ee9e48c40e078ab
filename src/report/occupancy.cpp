#include "report/occupancy.h"

#include <algorithm>
#include <set>

#include "compile/memory.h"

namespace plait::report {
namespace {

// Follows the buffers that `plan_memory` placed as they come and go.
class Ledger {
 public:
  Ledger(const Program& program, int stage)
      : graph_(program.graph),
        plan_(plan_memory(program, {.pp = stage})),
        contents_(contents_of(graph_)) {
    for (const auto& [buffer, slots] : plan_.slots) {
      if (slots[0].offset < plan_.state) admit(buffer);
    }
  }

  void run(const Instruction& instruction) {
    for (const BufferId buffer : buffers_of(graph_, instruction)) {
      instruction.opcode == Opcode::free ? release(buffer) : admit(buffer);
    }
  }

  [[nodiscard]] const Occupancy& held() const { return held_; }

 private:
  void admit(BufferId buffer) {
    if (present_.insert(buffer).second) held_[contents_[buffer.value]] += bytes_of(buffer);
  }

  void release(BufferId buffer) {
    if (present_.erase(buffer) > 0) held_[contents_[buffer.value]] -= bytes_of(buffer);
  }

  [[nodiscard]] Bytes bytes_of(BufferId buffer) const { return plan_.slots.at(buffer)[0].size; }

  const Graph& graph_;
  MemoryPlan plan_;
  std::vector<Content> contents_;

  std::set<BufferId> present_;
  Occupancy held_;
};

}  // namespace

std::vector<Occupancy> occupancy_over_step(const Program& program, int stage,
                                           std::span<const ForecastSpan> forecast, double seconds,
                                           int slices) {
  Ledger ledger(program, stage);
  std::vector<Occupancy> fullest = {ledger.held()};

  auto span = forecast.begin();
  for (const Instruction& instruction : program.ranks[stage]) {
    ledger.run(instruction);
    if (ledger.held().total() > fullest.back().total()) fullest.back() = ledger.held();

    // The spans come in the order of the instructions, of which most take no time and have none.
    for (; span != forecast.end() && span->instruction == instruction; ++span) {
      if (span->kind == ForecastSpan::Kind::transfer) continue;
      const int slice = std::min(static_cast<int>(span->end / seconds * slices), slices - 1);
      if (slice >= std::ssize(fullest)) fullest.resize(slice + 1, ledger.held());
    }
  }
  fullest.resize(slices, ledger.held());
  return fullest;
}

}  // namespace plait::report
