// One pipeline rank's part of the model, as both the estimate of time and that of memory see it.
#pragma once

#include <algorithm>

#include "plan/estimate.h"

namespace plait {

class RankSketch {
 public:
  static constexpr double wide = 4;  // the bytes of fp32

  RankSketch(const Sketch& sketch, int rank, const Seat& seat)
      : sketch_(sketch),
        strategy_(sketch.strategy),
        profile_(sketch.profile),
        devices_(sketch.seating.stages[rank]),
        seat_(seat),
        tuning_(seat.berth.processor->tuning),
        rank_(rank),
        is_first_(rank == 0),
        is_last_(rank + 1 == strategy_.mesh.pp),
        narrow_(static_cast<double>(size_of(sketch.request.job.precision))),
        shards_(strategy_.zero_ranks()),
        own_(seat.zero_load / shards_) {
    for (int stage = rank; stage < strategy_.stages(); stage += strategy_.mesh.pp) {
      layers_ += sketch.stage_layers[stage];
    }
    parameters_ = total(&BlockProfile::parameters);
    trained_ = parameters_ - total(&BlockProfile::frozen);
    if (is_first_ && is_last_) parameters_ -= profile_.tied_parameters;
    trained_ = seat.tensor_load * std::min(trained_, parameters_);
    parameters_ *= seat.tensor_load;
  }

 protected:
  [[nodiscard]] double total(double BlockProfile::* field) const {
    return (layers_ * (profile_.layer.*field)) + (is_first_ ? profile_.embedding.*field : 0) +
           (is_last_ ? profile_.head.*field : 0);
  }

  [[nodiscard]] double largest(double BlockProfile::* field) const {
    return std::max({profile_.layer.*field, is_first_ ? profile_.embedding.*field : 0,
                     is_last_ ? profile_.head.*field : 0});
  }

  [[nodiscard]] double trained_share() const {
    return parameters_ > 0 ? trained_ / parameters_ : 0;
  }

  // The moments, and in mixed precision the master weights.
  [[nodiscard]] double state_bytes() const {
    const Optimizer& optimizer = sketch_.request.job.optimizer;
    const Bytes moments =
        optimizer.kind == OptimizerKind::adamw ? 2 * size_of(optimizer.moments) : 0;
    const bool has_master = narrow_ < wide || (shards_ > 1 && strategy_.zero < 3);
    return (static_cast<double>(moments) + (has_master ? wide : 0)) * trained_ * own_;
  }

  [[nodiscard]] double gradient_bytes() const {
    return wide * trained_ * (strategy_.zero >= 2 ? own_ : 1);
  }

  [[nodiscard]] double weight_bytes() const {
    return narrow_ * parameters_ * (strategy_.zero == 3 ? own_ : 1);
  }

  const Sketch& sketch_;
  const Strategy& strategy_;
  const ModelProfile& profile_;
  const StageDevices& devices_;
  Seat seat_;
  const Tuning& tuning_;
  int rank_;
  bool is_first_;
  bool is_last_;
  double narrow_;  // the bytes of the type that the model computes in
  double shards_;
  double own_;  // its part of what ZeRO splits
  double layers_ = 0;
  double parameters_ = 0;
  double trained_ = 0;
};

}  // namespace plait
