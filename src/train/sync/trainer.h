// What the training loop asks of a rank's executor, whichever way the replicas synchronize.
#pragma once

#include <memory>
#include <vector>

#include "train/evaluation.h"
#include "train/state.h"

namespace plait {

// All ranks make every call together, and results are those of the whole job.
class Trainer {
 public:
  Trainer() = default;
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  virtual ~Trainer() = default;

  virtual StateAccess state() = 0;

  // Takes the step after `state.step`. Of `state` it changes only `island_updates`.
  virtual StepResult step(const StepData& data, double rate, Manifest& state,
                          std::vector<Activity>* timeline) = 0;

  virtual Scores evaluate(const Dataset& data, const ReplicaShare& share) = 0;
};

// Loads the state too. `executor` runs on the transport of this rank's island.
std::unique_ptr<Trainer> open_trainer(const PreparedRun& run, const Start& start,
                                      Executor& executor, Device& device, Transport& world);

}  // namespace plait
