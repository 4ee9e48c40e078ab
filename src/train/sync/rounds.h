// One rank's part in reconciling the islands' weights. Local SGD is DiLoCo with an outer rate of 1
// and no momentum, and where it keeps no outer weights they count as zeros.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "compile/parcels.h"
#include "runtime/own_weights.h"
#include "train/sync/courier.h"
#include "train/sync/outer_state.h"

namespace plait {

// All ranks of all islands make every call together.
class Rounds {
 public:
  Rounds(const Sync& sync, std::span<const Parameter> parameters, OwnWeights& weights,
         OuterState& outer, Device& device, Transport& world);

  // Once the state after `step` is loaded. Sends again what had arrived of a fragment under way.
  void start_after(std::int64_t step);

  // Nothing is in flight between two steps, so that the ranks' notes queue behind no fragment.
  void before_step(std::int64_t step);
  void after_step(std::int64_t step);

  // Whether all islands have the same weights.
  [[nodiscard]] bool agree_after(std::int64_t step) const;

  // Shows `take` the mean of the islands' weights, for each piece in order.
  void average(const std::function<void(const WeightPiece&, std::span<float>)>& take);

 private:
  std::span<float> weights_of(const WeightPiece& piece);
  std::span<float> change_of(const WeightPiece& piece);
  [[nodiscard]] float unit_of(const WeightPiece& piece) const { return units_[piece.parameter]; }

  void begin_round(const Parcels& fragment);
  void agree_on_units(const Parcels& fragment);
  void pack(const Parcel& parcel);
  void unpack(const Parcel& parcel);
  void deduct_sent(const WeightPiece& piece);

  Sync sync_;
  OwnWeights& weights_;
  OuterState& outer_;
  Transport& world_;
  bool has_statistics_;
  std::vector<Parcels> fragments_;
  std::vector<float> units_;  // for each parameter, what 1 on the wire stands for
  std::vector<float> scratch_;
  std::vector<float> sums_;
  Courier courier_;
};

}  // namespace plait
