// Turns a job into all that its ranks need, and so finds bad input before any of them starts.
#pragma once

#include <optional>
#include <string>

#include "train/compiled_job.h"
#include "train/data/dataset.h"
#include "train/identity.h"
#include "train/job.h"

namespace plait {

// A job's model and data. Ranks that are threads share them.
struct Inputs {
  Path model_folder;
  std::string config;
  Dataset data;
  std::optional<Dataset> eval_data;
};

struct PreparedRun : CompiledJob {
  Job job;  // with every setting resolved
  Inputs inputs;
  std::optional<StartingWeights> weights;  // none for a built-in model from scratch
  Identity identity;
};

// Refuses a job without a model or data.
void require_inputs(const Job& job);

// Otherwise a glob or a link could make data of the files that the run has written.
void leave_out_own_files(Job& job);

// Downloads the model if it is on the Hub. Makes a folder's path absolute, and pins a Hub model's
// revision to the commit that was found. Returns the folder that `adapt_model` makes of it.
Path find_model(Job& job, bool with_weights);

void resolve_seq(Job& job, const ModelFacts& facts);

// Tokenizes what is not in the cache. Resolves `seq`, `steps`, and the data to absolute paths of
// files.
Inputs open_inputs(Job& job, const Path& model_folder);

Workload workload_of(const Job& job, const Inputs& inputs);

// The first step for `train`: it resolves the devices, and reads no model or data.
void resolve_host(Job& job);

// The second, which plans and resolves the rest.
PreparedRun prepare_run(Job job, const Path& model_folder);

}  // namespace plait
