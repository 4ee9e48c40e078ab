// metrics.jsonl: one row for each step.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/file.h"
#include "train/evaluation.h"
#include "train/wording.h"

namespace plait {

struct StepMetrics {
  std::int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double rate = 0;
  std::int64_t tokens = 0;
  Seconds time{};
  std::vector<Bytes> peak_bytes;  // for each rank

  // Rank 0's time on offload, and the part of it that no computation hid.
  std::optional<std::pair<Seconds, Seconds>> offload;

  // With islands: its time on rounds and on waiting for slower ones, and each one's on its own
  // work.
  Seconds sync{};
  std::vector<double> island_seconds;

  std::optional<Scores> scores;  // on the evaluation data, after the step

  std::optional<double> loss_scale;  // only in fp16
  bool skipped = false;
};

// JSON has no NaN or infinity, so they are written as null.
std::string to_json(const StepMetrics& metrics);

// Creates the file if there is none. Readers see the row at once.
void append_metrics(const Path& path, const StepMetrics& metrics);

// Drops the rows after `step`, and one that a crash cut short.
void trim_metrics(const Path& path, std::int64_t step);

std::int64_t last_step_in(const Path& path);  // 0 if it has no rows
std::int64_t count_skipped_steps(const Path& path);

}  // namespace plait
