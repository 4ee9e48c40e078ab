// What a run says of itself before its first step.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "train/preflight.h"
#include "train/state.h"

namespace plait {

// Its rows and tokens, and anything that --seq cut off.
std::string describe_data(const Dataset& data, std::int64_t seq);

// What each topic, such as "model", has to say.
std::vector<std::pair<std::string, std::string>> facts_of(const PreparedRun& run);

// Those, the plan and the steps, as a few whole lines.
std::string describe_run(const PreparedRun& run, const Start& start);

}  // namespace plait
