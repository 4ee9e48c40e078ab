// One rank's share of the weights and the optimizer's state, as loading and saving see it: fp32
// elements on the host, a few MiB at a time, wherever they are kept and in whatever type.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/arena.h"
#include "runtime/offload_lane.h"
#include "runtime/slice.h"

namespace plait {

class RankState {
 public:
  // `lane` may be null if nothing is offloaded.
  RankState(const Program& program, Arena& arena, Device& device, OffloadLane* lane);

  // The elements of a parameter's value that this rank answers for.
  [[nodiscard]] Range owned(ValueId value) const;

  void load(std::string_view slot, const std::function<void(const Slice&)>& fill);
  void store(std::string_view slot, const std::function<void(const Slice&)>& take);

  // Another thread reads slices that last, and `give_back` waits for it.
  void lend(std::function<void()> give_back) { give_back_ = std::move(give_back); }

  // Takes back what is lent, if the node changes state.
  void before_running(const Node& node);
  void take_back();

  // Consecutive elements of a value's share, from a page boundary of what the rank holds.
  struct Chunk {
    ValueId value = 0;
    Range elements;
  };

  // In the value's own type. `from` is on the device.
  void download(const Chunk& chunk, std::span<std::byte> to);
  void overwrite(const Chunk& chunk, const std::byte* from);

  // Shows `some` of the chunk's `values` as slices of the parameter.
  void visit(const Chunk& chunk, Range some, std::span<float> values,
             const std::function<void(const Slice&)>& visitor, bool lasts = false) const;

 private:
  [[nodiscard]] std::vector<Chunk> chunks_of(std::string_view slot) const;
  [[nodiscard]] Bytes offset_of(const Chunk& chunk) const;
  [[nodiscard]] Bytes home_of(const Chunk& chunk) const;
  [[nodiscard]] std::byte* address_of(const Chunk& chunk) const;

  const Program& program_;
  const Graph& graph_;
  Arena& arena_;
  Device& device_;
  OffloadLane* lane_;
  std::vector<std::vector<int>> holders_;
  std::function<void()> give_back_;
};

}  // namespace plait
