// A finished or stopped run beside its forecast.
#pragma once

#include <string>

#include "train/preflight.h"

namespace plait {

// What the forecast has and a rank's `peak_bytes` lacks: a GPU's context, and NCCL's buffers.
Bytes uncounted_bytes(const PreparedRun& run);

// One line, on the steps after `first_step`. Empty if there are none.
std::string compare_with_forecast(const PreparedRun& run, std::int64_t first_step);

void write_report(const PreparedRun& run, std::int64_t first_step);

}  // namespace plait
