// Carries out one rank's instructions of one program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/arena.h"
#include "runtime/offloads.h"
#include "runtime/rank_state.h"
#include "runtime/timeline.h"
#include "runtime/transfers.h"

namespace plait {

// What a rank's programs share.
struct RankResources {
  Device& device;
  Transport& transport;
  Groups& groups;
  Blocks blocks;
  OffloadLane* lane = nullptr;  // null if nothing is offloaded
  bool lazy = false;
};

class Interpreter {
 public:
  // All ranks construct theirs together.
  Interpreter(const Program& program, MemoryPlan plan, const RankResources& rank);

  // If there are `activities`, appends to them what the rank did.
  void run(Feed feed, std::vector<Activity>* activities = nullptr);

  [[nodiscard]] bool has_result(const std::string& name) const {
    return graph_.results.contains(name);
  }

  // Of the last run.
  std::vector<float> result(const std::string& name);

  [[nodiscard]] const Arena& arena() const { return arena_; }
  RankState& state() { return state_; }

 private:
  void execute(const Instruction& instruction);
  [[nodiscard]] Tensor tensor(const View& view, std::optional<Range> some = {}) const;
  void compute(const Node& node, int micro_batch);
  void rearrange(const Node& node, int micro_batch);
  void write_zeros(const Node& node, int micro_batch);

  const Program& program_;
  const Graph& graph_;
  Device& device_;
  Arena arena_;
  RankState state_;
  Offloads offloads_;
  Transfers transfers_;
};

}  // namespace plait
