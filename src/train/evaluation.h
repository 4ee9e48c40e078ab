// Scores a model on data that it does not learn from, counting each row once.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/executor.h"
#include "train/data/dataset.h"

namespace plait {

struct Scores {
  double loss = 0;                 // the mean over all labels
  std::optional<double> accuracy;  // of a classifier
  std::int64_t labels = 0;
};

// All ranks call this together, and get the same.
Scores evaluate(Executor& executor, const Dataset& data, const ReplicaShare& share);

// Members of a JSON object, such as `"eval_loss": 2.5, "eval_perplexity": 12.2`.
std::string json_members(const Scores& scores, std::string_view prefix);

std::string describe(const Scores& scores);

}  // namespace plait
