// One rank's training loop.
#pragma once

#include <functional>

#include "comm/communicator.h"
#include "kernels/device.h"
#include "train/preflight.h"

namespace plait {

// Trains from the last checkpoint to the last step, in a folder that the job has claimed. Rank 0
// also writes the metrics and the trace, and shows the progress. Nothing is written before the
// ranks have found that they have one job, and then `once_agreed` is called, if there is one.
void train_rank(const PreparedRun& run, Device& device, Transport& transport,
                const std::function<void()>& once_agreed);

}  // namespace plait
