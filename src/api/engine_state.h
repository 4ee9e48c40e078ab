// What an Engine holds.
#pragma once

#include "api/batches.h"
#include "api/engine.h"
#include "api/ranks.h"
#include "io/checkpoint.h"
#include "train/compiled_job.h"

namespace plait {

struct Engine::State {
  ModelDefinition model;
  Job job;
  CompiledJob compiled;
  std::optional<BatchForm> form;
  std::optional<BatchForm> evaluation_form;  // once the ranks can evaluate
  std::vector<std::string> slots;
  Manifest progress;
  std::int64_t evaluations_since_step = 0;
  bool leads = false;
  bool is_half_loaded = false;
  std::unique_ptr<LocalRanks> ranks;

  // For each call that reads the weights, in all processes.
  void begin_reading(const std::string& call) const;
  void begin_on(const std::string& call, const MicroBatch& batch, const StepOptions& options) const;

  void prepare_evaluation(const ModelDefinition& definition, std::optional<double> dropout);
};

}  // namespace plait
