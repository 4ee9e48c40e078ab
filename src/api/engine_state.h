// What an Engine holds.
#pragma once

#include "api/batches.h"
#include "api/engine.h"
#include "api/ranks.h"
#include "io/checkpoint.h"
#include "train/compiled_job.h"

namespace plait {

struct Engine::State {
  Job job;
  CompiledJob compiled;
  std::optional<BatchForm> form;
  std::vector<std::string> slots;
  Manifest progress;
  bool leads = false;
  bool is_half_loaded = false;
  std::unique_ptr<LocalRanks> ranks;

  // For each call that reads the weights, in all processes.
  void begin_reading(const std::string& call) const;
};

}  // namespace plait
