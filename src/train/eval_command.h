// `plait eval`: a model's loss and perplexity, or its accuracy.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/identity.h"
#include "train/job.h"

namespace plait {

struct EvalOptions {
  bool as_json = false;
  std::optional<Identity> run;  // the one whose data the job reads, and in the same way
};

// On the job's evaluation data, or else on its data. Other ranks are started with `arguments`,
// which are this process's. Returns the exit status.
int eval_command(Job job, const EvalOptions& options, const std::vector<std::string>& arguments);

}  // namespace plait
