// What `plait eval` and `plait generate` share: a job that uses a model and does not train it.
#pragma once

#include <functional>

#include "runtime/executor.h"
#include "train/compiled_job.h"
#include "train/identity.h"
#include "train/settings.h"
#include "train/weights.h"

namespace plait {

// From a run's folder: its exported model, and how it read its data. From another job file: that
// job.
Job job_to_use(const Path& source, const Flags& flags);

// Resolves the devices and a plain layout, downloads the model, and returns its folder.
Path prepare_inference(Job& job);

// A compiled model whose weights are held once, in the type that it computes in.
class FrozenModel {
 public:
  using Compile = std::function<Program(const Graph&, const Strategy&)>;

  // Refuses a model with weights missing, or one that does not fit `--memory`.
  FrozenModel(const Job& job, const Path& model_folder, const Workload& work,
              const Compile& compile);

  [[nodiscard]] const Strategy& strategy() const { return compiled_.strategy; }

  // All ranks call these together. They must have the same model, and the same `inputs`, such as
  // the fingerprint of data that each reads for itself.
  [[nodiscard]] std::unique_ptr<Executor> start(Device& device, Transport& transport,
                                                Identity inputs) const;
  void review_memory(const Device& device, Transport& transport) const;

 private:
  const Job& job_;
  std::string config_;
  CompiledJob compiled_;
  std::optional<StartingWeights> weights_;
};

}  // namespace plait
