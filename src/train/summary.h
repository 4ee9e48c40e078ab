// What a run says of itself before its first step.
#pragma once

#include <string>

#include "train/preflight.h"
#include "train/state.h"

namespace plait {

// Its rows and tokens, and anything that --seq cut off.
std::string describe_data(const Dataset& data, std::int64_t seq);

// A few whole lines.
std::string describe_run(const PreparedRun& run, const Start& start);

}  // namespace plait
