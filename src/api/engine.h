// A model that is planned, compiled and spread over its ranks, for a program that keeps its own
// loop. The Python package is a thin layer over this class.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/batch.h"
#include "models/writer.h"

namespace plait {

class Device;
class Transport;
struct Job;

// The model is the writer's, or without one, the config's.
struct ModelDefinition {
  std::string config;  // the text of a config.json
  ModelWriter writer;
};

// Fills in a parameter's elements from an index on, and returns false if it lacks the parameter.
using WeightSource = std::function<bool(const Parameter&, std::int64_t, std::span<float>)>;

// Whole tensors in their stored order, by name.
using Weights = std::map<std::string, std::vector<float>>;

// From a Hugging Face folder, or one that `save_weights` wrote. Refuses one that lacks a parameter.
WeightSource weights_in(const std::filesystem::path& folder, std::span<const Parameter> parameters,
                        const std::string& base_prefix = {});

// For a process that is one rank of a job whose links the caller has made.
struct Membership {
  int ranks = 1;
  int gpu = 0;
  std::function<std::shared_ptr<Transport>(Device&)> connect;
};

struct StepOptions {
  std::optional<double> rate;  // default: the job's `lr`

  // What the summed loss is divided by. Default: the labels that are not `no_label`, or the rows if
  // the batch has no "labels".
  std::optional<std::int64_t> count;

  // For a model that reads no input with rows, as a generator that draws its own noise.
  std::optional<std::int64_t> rows;
};

struct Step {
  double loss = 0;
  double grad_norm = 0;  // before clipping
  bool applied = true;   // false if either is not finite: the weights are then as they were
};

// As for a step.
struct EvaluationOptions {
  std::optional<std::int64_t> count;
  std::optional<std::int64_t> rows;
};

struct Evaluation {
  double loss = 0;
  std::int64_t count = 0;  // what the sum was divided by, and so its weight in a mean over batches
};

// Under mpirun, srun or torchrun, or with a `Membership`, each process is a rank and makes the same
// calls with the same arguments. Otherwise the ranks are threads of this process.
class Engine {
 public:
  // Plans what `job` leaves open, and refuses its settings that belong to `plait train` alone.
  // Weights that `start` lacks come from the job's seed.
  Engine(const ModelDefinition& model, const Job& job, const WeightSource& start = {},
         const std::optional<Membership>& membership = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // With the devices and the layout filled in.
  [[nodiscard]] const Job& job() const;
  [[nodiscard]] const std::vector<Parameter>& parameters() const;
  [[nodiscard]] std::int64_t steps() const;

  // Whether this process holds rank 0, and so is the one to print.
  [[nodiscard]] bool leads() const;

  // `batch` has the rows of all replicas, along the first dimension of each input.
  Step step(MicroBatch batch, const StepOptions& options = {});

  // The loss without dropout, and with batch norm's running statistics. It changes nothing that
  // training reads. The batch may have any number of rows. The first call compiles.
  Evaluation evaluate(MicroBatch batch, const EvaluationOptions& options = {});

  // For a model that differs in more than that when it is evaluated. `model` is taken as it is,
  // with any dropout that it has, and reads the trained one's weights by their names.
  void evaluate_as(const ModelDefinition& model);

  // Counts a step in which this engine has nothing to do.
  void skip();

  // The trained parameters, whole in each process.
  [[nodiscard]] Weights weights();

  // Replaces the weights, and leaves the optimizer's state. Only one thread at a time reads
  // `source`. If that fails, the weights cannot be used until a load or a resume succeeds.
  void load_weights(const WeightSource& source);

  // Writes model.safetensors, or its shards, and leaves the folder's other files. Each rank writes
  // its own part. `parameters` may add some that are not trained here, which `others` supplies.
  // One of Plait's own architectures also gets its config.json, if the folder has none.
  void save_weights(const std::filesystem::path& folder, DType dtype = DType::fp32,
                    std::span<const Parameter> parameters = {}, const WeightSource& others = {});

  // Writes CHECKPOINTS/step-N, which any layout can resume, and returns it.
  std::filesystem::path save(const std::filesystem::path& checkpoints);

  // From that checkpoint, or from the last one in that folder. It holds no frozen weights, and
  // one that it has trained may be frozen only at the values that it holds.
  void resume(const std::filesystem::path& checkpoint, const WeightSource& frozen = {});

  // Refuses what `resume` would, and changes nothing. Returns the checkpoint that it would load.
  std::filesystem::path check_resume(const std::filesystem::path& checkpoint,
                                     const WeightSource& frozen = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plait
