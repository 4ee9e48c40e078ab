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
  std::unique_ptr<LocalRanks> ranks;
};

}  // namespace plait
