#include "train/sync/trainer.h"

#include "train/sync/island.h"

namespace plait {
namespace {

// The program itself sums the gradients of all replicas.
class Lockstep final : public Trainer {
 public:
  Lockstep(const PreparedRun& run, const Start& start, Executor& executor) : executor_(executor) {
    load_state(state_of(executor), run, start);
  }

  StateAccess state() override { return state_of(executor_); }

  StepResult step(const StepData& data, double rate, Manifest& state,
                  std::vector<Activity>* timeline) override {
    const StepSettings settings = {.rate = rate,
                                   .update = state.updates + 1,
                                   .labels = data.labels,
                                   .loss_scale = state.loss_scale};
    return executor_.step(data.micro_batches, settings, timeline);
  }

  Scores evaluate(const Dataset& data, const ReplicaShare& share) override {
    return plait::evaluate(executor_, data, share);
  }

 private:
  Executor& executor_;
};

}  // namespace

std::unique_ptr<Trainer> open_trainer(const PreparedRun& run, const Start& start,
                                      Executor& executor, Device& device, Transport& world) {
  if (run.job.sync) return std::make_unique<Island>(run, start, executor, device, world);
  return std::make_unique<Lockstep>(run, start, executor);
}

}  // namespace plait
