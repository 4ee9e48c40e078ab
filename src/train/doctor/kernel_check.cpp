#include "train/doctor/kernel_check.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "comm/threads.h"
#include "compile/compile.h"
#include "models/model.h"
#include "runtime/executor.h"
#include "runtime/initialize.h"

namespace plait {
namespace {

constexpr std::int64_t length = 48;
constexpr std::int64_t words = 131;

constexpr std::array configs = {
    R"({"model_type": "gpt2", "vocab_size": 131, "n_embd": 64, "n_head": 4, "n_layer": 2,
        "initializer_range": 0.1})",
    R"({"model_type": "mistral", "vocab_size": 131, "hidden_size": 64, "intermediate_size": 88,
        "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2,
        "sliding_window": 9, "initializer_range": 0.1})",
};

// One row of two documents.
MicroBatch sample_row() {
  constexpr std::int64_t cut = 17;
  MicroBatch row = {{"tokens", {{1, length}}},
                    {"labels", {{1, length}}},
                    {"positions", {{1, length}}},
                    {"spans", {{1, length, 2}}}};
  for (std::int64_t i = 0; i < length; ++i) {
    const Range document = i < cut ? Range{0, cut} : Range{cut, length};
    row["tokens"].values.push_back(static_cast<std::int64_t>(random_word(0, i) % words));
    row["labels"].values.push_back(static_cast<std::int64_t>(random_word(0, i + 1) % words));
    row["positions"].values.push_back(i - document.begin);
    row["spans"].values.insert(row["spans"].values.end(), {document.begin, document.end});
  }
  row["noise"] = {{1}, {0}};
  return row;
}

// Each step's loss and norm.
std::vector<double> train_briefly(Device& device, const char* config, DType dtype) {
  const Graph model = build_model(config, {.dtype = dtype, .seq = length, .dropout = 0});
  const std::array rows = {sample_row()};

  std::vector<double> figures;
  run_on_threads(1, {}, [&](Device& /*unused*/, Transport& alone) {
    Executor executor(compile(model, {}, {}), device, alone);
    executor.load("weight", [](const Slice& slice) {
      initialize(slice.parameter, 0, slice.begin, slice.values);
    });
    for (const int update : {1, 2}) {
      const StepResult step =
          executor.step(rows, {.rate = 1e-3, .update = update, .labels = length});
      figures.insert(figures.end(), {step.loss, step.grad_norm});
    }
  });
  return figures;
}

}  // namespace

double check_kernels(Device& device, DType dtype) {
  const double tolerance = dtype == DType::fp32 ? 1e-4 : 3e-2;
  const std::unique_ptr<Device> reference = open_device({.reference_kernels = true});

  double worst = 0;
  for (const char* config : configs) {
    const std::vector<double> expected = train_briefly(*reference, config, DType::fp32);
    const std::vector<double> actual = train_briefly(device, config, dtype);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double difference = std::abs((actual[i] / expected[i]) - 1);
      if (std::isnan(difference) || difference > tolerance) {
        fail(
            "the {} kernels give a {} of {:g} where the reference has {:g}; check the device, its "
            "driver and LibTorch",
            name_of(dtype), i % 2 == 0 ? "loss" : "gradient norm", actual[i], expected[i]);
      }
      worst = std::max(worst, difference);
    }
  }
  return worst;
}

}  // namespace plait
