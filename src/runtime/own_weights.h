// The trained fp32 weights, for changing them between steps. Ranks that hold the same elements
// divide the work, so that each element is read and computed once, and then hand round the results.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "compile/weight_pieces.h"
#include "runtime/rank_state.h"
#include "runtime/transfers.h"

namespace plait {

class OwnWeights {
 public:
  // All ranks construct theirs together, which forms the `groups` that are not there yet.
  OwnWeights(const Program& program, RankState& state, Device& device, Transport& transport,
             Groups& groups);

  [[nodiscard]] const std::vector<WeightPiece>& pieces() const { return pieces_; }

  // `values` are the piece's `own`. All ranks write the same parameters, in the order of `pieces`.
  void read(const WeightPiece& piece, std::span<float> values);
  void write(const WeightPiece& piece, std::span<const float> values);

  // Show `values` as slices of the parameter: all, or those that no other rank shows.
  using Visitor = std::function<void(const Slice&)>;
  void show_all(const WeightPiece& piece, std::span<float> values, const Visitor& visitor) const;
  void show_once(const WeightPiece& piece, std::span<float> values, const Visitor& visitor) const;

  // Waits until no other thread reads what the executor has lent.
  void take_back() { state_.take_back(); }

 private:
  // The ranks that hold the same elements of a value as this one.
  struct Sharers {
    Communicator* group = nullptr;  // null if there are no others
    int count = 1;
    std::int64_t first_unique = 0;  // the elements before it are a tp neighbour's too
  };

  RankState& state_;
  Device& device_;
  std::vector<WeightPiece> pieces_;
  std::map<ValueId, Sharers> sharers_;
  Memory staging_;
};

}  // namespace plait
