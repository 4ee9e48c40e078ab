// In 16-bit types a layout stays near the fp32 result, and an overflow does no harm.
#include <gtest/gtest.h>

#include <cmath>

#include "runtime/experiment.h"

namespace plait {
namespace {

TEST(LowPrecision, AnOverflowSkipsTheStepOnEveryRank) {
  const Strategy strategy{
      .mesh = {.pp = 2, .dp = 2, .tp = 2}, .micro_batches = 2, .offload = Offload::gradients};
  Experiment experiment = experiment_on("gpt2", {}, strategy, 0, DType::fp16);
  const StepSettings good{.rate = 0.01, .loss_scale = 64};

  experiment.steps = {good};
  const Outcome clean = run(experiment);
  experiment.steps = {{.rate = 0.01, .loss_scale = 1e9}, good};
  const Outcome overflowed = run(experiment);

  EXPECT_FALSE(overflowed.steps[0].applied);
  EXPECT_TRUE(overflowed.steps[1].applied);
  expect_same({.steps = {overflowed.steps[1]}, .state = overflowed.state}, clean);
}

// Each tile's term of the head's gradient is too small to change a sum that is kept in bf16.
TEST(LowPrecision, ManyTilesAreSummedInFp32) {
  const auto error = [](int tiles) {
    Experiment experiment = experiment_on("gpt2", {.vocab = 8000}, {});
    const std::vector<float> exact = run(experiment).gradients().at("transformer.ln_f.bias");
    experiment = experiment_on("gpt2", {.vocab = 8000}, {.tiles = tiles}, 0, DType::bf16);
    const std::vector<float> rounded = run(experiment).gradients().at("transformer.ln_f.bias");
    double squares = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) squares += std::pow(rounded[i] - exact[i], 2);
    return std::sqrt(squares);
  };
  EXPECT_LT(error(400), 2 * error(2));
}

TEST(LowPrecision, StaysNearFp32InEveryLayout) {
  const Strategy all{.mesh = {.pp = 2, .dp = 2, .cp = 2, .tp = 2}, .sequence_parallel = true};
  const Strategy lean{
      .mesh = {.dp = 2, .tp = 2}, .zero = 3, .tiles = 3, .offload = Offload::activations};
  const StepResult exact = run(experiment_on("llama", {}, {})).steps[0];
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::bf16, 0.05), std::pair(DType::fp16, 0.005)}) {
    for (const Strategy& strategy : {all, lean}) {
      const StepResult result = run(experiment_on("llama", {}, strategy, 0, dtype)).steps[0];
      EXPECT_NE(result.loss, exact.loss);
      EXPECT_NEAR(result.loss, exact.loss, tolerance * exact.loss);
      EXPECT_NEAR(result.grad_norm, exact.grad_norm, tolerance * exact.grad_norm);
    }
  }
}

}  // namespace
}  // namespace plait
