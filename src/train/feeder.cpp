#include "train/feeder.h"

#include <utility>

namespace plait {

Feeder::Feeder(const Dataset& data, ReplicaShare share, bool reads_ahead)
    : data_(data), share_(std::move(share)) {
  if (reads_ahead) worker_.emplace();
}

StepData Feeder::take(std::int64_t step) {
  if (!worker_) return data_.step(step, share_);

  if (await_ahead_) await_ahead_();
  StepData data = step == ahead_step_ ? std::move(ahead_) : data_.step(step, share_);
  ahead_step_ = step + 1;
  await_ahead_ = worker_->add([this] { ahead_ = data_.step(ahead_step_, share_); });
  return data;
}

}  // namespace plait
