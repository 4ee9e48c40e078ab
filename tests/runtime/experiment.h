// Trains a graph on random rows, with ranks as threads, and collects the state from all of them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compile/settings.h"
#include "models/model.h"
#include "runtime/executor.h"
#include "support/configs.h"

namespace plait {

using Tensors = std::map<std::string, std::vector<float>>;  // by parameter

// The model for micro-batches of at most this many rows, over all replicas, and this length.
using ModelMaker = std::function<Graph(std::int64_t batch, std::int64_t seq)>;

ModelMaker model_from(const std::string& config, double dropout = 0, DType dtype = DType::fp32);

// With no momentum, Adam's first moment is exactly the last gradient.
constexpr Optimizer showing_gradients{.beta1 = 0, .clip = 0};

struct Experiment {
  ModelMaker model;
  std::int64_t ids = 2;  // tokens and labels are below these
  std::int64_t classes = 2;

  std::uint64_t seed = 0;
  int rows = 3;  // each packs a few documents, and has its own length and share of labels
  int longest_row = 13;
  int shortest_row = 1;

  Strategy strategy;
  bool lazy = false;
  Optimizer optimizer = showing_gradients;
  std::vector<StepSettings> steps = {{}};  // `labels` is filled in

  std::function<Device&(int rank)> device_of;  // CPUs, in place of the test device

  std::map<std::string, Tensors> state;  // by slot; the weights are random if they are not here
};

// For a small model of one of the families in support/configs.h.
Experiment experiment_on(std::string_view family, const Sizes& sizes, const Strategy& strategy,
                         double dropout = 0, DType dtype = DType::fp32);

struct Outcome {
  std::vector<StepResult> steps;
  std::map<std::string, Tensors> state;

  [[nodiscard]] const Tensors& gradients() const { return state.at("exp_avg"); }
};

Program program_for(const Experiment& experiment);
Outcome run(const Experiment& experiment);

// The same experiment on one device, in one micro-batch.
Experiment on_one_device(Experiment experiment);

// Expects the losses, the norms and every element of the gradients to agree.
void expect_same(const Outcome& actual, const Outcome& expected);

}  // namespace plait
