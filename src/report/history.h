// What metrics.jsonl says of a run.
#pragma once

#include <cstdint>
#include <vector>

#include "io/file.h"

namespace plait::report {

struct Sample {
  double step = 0;
  double value = 0;
};

using Series = std::vector<Sample>;  // in the order of the steps

struct History {
  Series loss;
  Series eval_loss;
  Series step_seconds;
  Series tokens_per_second;
  std::vector<double> peak_bytes;  // by rank, from the last row that has them; 0 if unknown
};

// Leaves out what it cannot read. `uncounted` is what each rank holds beside the peak it recorded.
History read_history(const Path& metrics, double uncounted = 0);

Series after_step(Series series, std::int64_t step);

// There must be a sample.
double median_of(Series series);

}  // namespace plait::report
