// A finished or stopped run beside its forecast.
#pragma once

#include <string>

#include "train/preflight.h"

namespace plait {

// One line, on the steps after `first_step`. Empty if there are none.
std::string compare_with_forecast(const PreparedRun& run, std::int64_t first_step);

void write_report(const PreparedRun& run, std::int64_t first_step);

}  // namespace plait
