// The fp32 arrays that a rank keeps beside its own part of the weights, in host memory or on disk.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/sync.h"
#include "runtime/offload_store.h"
#include "runtime/own_weights.h"

namespace plait {

enum class Outer : std::uint8_t {
  weight,    // as of the last round; the same in all islands
  momentum,  // the outer optimizer's; the same too
  unsent,    // what has not reached the others: a fragment under way, and what rounding left
  aside,     // the island's weights, during an evaluation
};

class OuterState {
 public:
  static constexpr int arrays = Sync::most_arrays;

  // All start as zeros. Without a `folder` they are in memory.
  OuterState(const Sync& sync, bool is_evaluated, std::span<const WeightPiece> pieces,
             const std::optional<Path>& folder, Device& device);

  [[nodiscard]] bool has(Outer array) const { return begin_of(array).has_value(); }
  [[nodiscard]] bool is_in_memory() const { return store_ && store_->contents() != nullptr; }

  // A piece's elements, until the next call for that array. One that is not kept reads as zeros.
  std::span<float> read(Outer array, const WeightPiece& piece);

  // Keeps the changes to what `read` returned.
  void write_back(Outer array, const WeightPiece& piece);

 private:
  [[nodiscard]] std::optional<Bytes> begin_of(Outer array) const {
    return begins_.at(static_cast<std::size_t>(array));
  }
  [[nodiscard]] Bytes offset_of(Outer array, const WeightPiece& piece) const;
  [[nodiscard]] std::span<std::byte> pages_for(Outer array, const WeightPiece& piece) const;

  std::array<std::optional<Bytes>, arrays> begins_;
  Memory staging_;                       // a piece for each array
  std::unique_ptr<OffloadStore> store_;  // null if nothing is kept
};

}  // namespace plait
