// `plait eval`: a model's loss and perplexity, or its accuracy.
#pragma once

#include <string>
#include <vector>

#include "train/job.h"

namespace plait {

// On the job's evaluation data, or else on its data. Other ranks are started with `arguments`,
// which are this process's. Returns the exit status.
int eval_command(Job job, bool as_json, const std::vector<std::string>& arguments);

}  // namespace plait
