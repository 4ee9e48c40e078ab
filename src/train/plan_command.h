// `plait plan`: how a job could run on some clusters, and what that would cost.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"
#include "train/job.h"

namespace plait {

struct PlanOptions {
  bool as_json = false;
  std::optional<Path> report;  // where to write the best plan's page
};

// Returns what to print.
std::string plan_command(Job job, const PlanOptions& options);

}  // namespace plait
