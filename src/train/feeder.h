// Gives a rank the data of its steps.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "runtime/worker.h"
#include "train/data/dataset.h"

namespace plait {

class Feeder {
 public:
  // If it `reads_ahead`, a thread makes the next step's data while the device works on this one's.
  // That suits a GPU, whose host has nothing else to do.
  Feeder(const Dataset& data, ReplicaShare share, bool reads_ahead);

  StepData take(std::int64_t step);

 private:
  const Dataset& data_;
  ReplicaShare share_;

  std::int64_t ahead_step_ = 0;
  StepData ahead_;
  std::function<void()> await_ahead_;
  std::optional<Worker> worker_;  // last, so that it stops first
};

}  // namespace plait
