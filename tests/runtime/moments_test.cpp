// AdamW with bf16 moments.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/device.h"

namespace plait {
namespace {

constexpr std::int64_t count = 4099;

struct State {
  std::vector<float> weight = std::vector<float>(count);
  std::vector<float> first = weight;
  std::vector<float> second = weight;
};

// A few steps of gradients that differ between elements, and then none.
State train(DType moments, int steps, bool reference_kernels = false) {
  constexpr int steps_with_gradients = 3;
  const auto device = open_device({.reference_kernels = reference_kernels});
  const Attributes settings{{"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 0.0}};
  const auto tensor = [](void* data, DType dtype = DType::fp32) {
    return Tensor{.data = static_cast<std::byte*>(data),
                  .dtype = dtype,
                  .dims = {{count, count, {{0, count}}}}};
  };
  const auto scalar = [](float& value) {
    return Tensor{.data = reinterpret_cast<std::byte*>(&value)};
  };

  State state;
  State stored;
  std::vector<float> gradient(count);
  float factor = 1;
  float rate = 0.01;
  for (int step = 1; step <= steps; ++step) {
    for (int i = 0; i < count; ++i) {
      gradient[i] = step <= steps_with_gradients ? 2 + std::sin(static_cast<float>(i * step)) : 0;
    }
    auto update = static_cast<float>(step);
    device->run("adamw",
                {.attributes = settings,
                 .inputs = {tensor(gradient.data()), scalar(factor), scalar(rate), scalar(update)},
                 .outputs = {tensor(state.weight.data()), tensor(stored.first.data(), moments),
                             tensor(stored.second.data(), moments)}});
  }
  widen(reinterpret_cast<std::byte*>(stored.first.data()), moments, state.first);
  widen(reinterpret_cast<std::byte*>(stored.second.data()), moments, state.second);
  return state;
}

double mean(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / count;
}

// A step shrinks the second moment by less than half of bf16's spacing, so rounding to the nearest
// would leave it as it is, 1.65 times too large.
TEST(Moments, DecayInBf16AsInFp32) {
  const State exact = train(DType::fp32, 500);
  const State rounded = train(DType::bf16, 500);
  EXPECT_NE(rounded.second, exact.second);
  EXPECT_NEAR(mean(rounded.second), mean(exact.second), 0.01 * mean(exact.second));
  EXPECT_NEAR(mean(rounded.weight), mean(exact.weight), 0.01 * std::abs(mean(exact.weight)));
}

// The last bit of an fp32 result differs between kernels, and now and then tips a rounding.
TEST(Moments, RoundAlikeInEveryKernel) {
  const State tuned = train(DType::bf16, 5);
  const State plain = train(DType::bf16, 5, true);
  int same = 0;
  for (int i = 0; i < count; ++i) {
    same += tuned.first[i] == plain.first[i] && tuned.second[i] == plain.second[i] ? 1 : 0;
  }
  EXPECT_GT(same, count - 10);
}

}  // namespace
}  // namespace plait
