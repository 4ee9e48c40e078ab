// A rank of an island, which trains its own copy of the model on its own rows between rounds.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "train/sync/rounds.h"
#include "train/sync/slots.h"
#include "train/sync/trainer.h"

namespace plait {

class Island final : public Trainer {
 public:
  Island(const PreparedRun& run, const Start& start, Executor& executor, Device& device,
         Transport& world);

  StateAccess state() override;
  StepResult step(const StepData& data, double rate, Manifest& state,
                  std::vector<Activity>* timeline) override;

  // Scores the mean of the islands' weights, and leaves each island as it was.
  Scores evaluate(const Dataset& data, const ReplicaShare& share) override;

 private:
  using Visitor = OwnWeights::Visitor;

  [[nodiscard]] const CheckpointSlot& slot_named(std::string_view name) const;
  void load(std::string_view name, const Visitor& fill);
  void store(std::string_view name, const Visitor& take);
  void store_mean(const Visitor& take);

  // What each island's ranks have found, by island.
  template <typename Note>
  std::vector<Note> gather(const Note& own);

  const PreparedRun& run_;
  Executor& executor_;
  Device& device_;
  Transport& world_;
  Sync sync_;
  int index_;
  std::vector<CheckpointSlot> slots_;
  std::int64_t step_;  // those done

  OwnWeights& weights_;
  OuterState outer_;
  Rounds rounds_;
};

}  // namespace plait
