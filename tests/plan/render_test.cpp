#include "plan/render.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "plan/requests.h"
#include "support/messages.h"

namespace plait {
namespace {

TEST(Render, JsonHasTheInterfacesKeysBestFirst) {
  PlanRequest priced = small_request("2xA100@2");
  priced.job.steps = 3600;
  const std::vector answers = {find_plans(priced), find_plans(small_request("4xH100"))};
  const nlohmann::json plans = nlohmann::json::parse(plans_json(answers))["plans"];

  ASSERT_EQ(plans.size(), answers[0].plans.size() + answers[1].plans.size());
  EXPECT_EQ(plans[0]["cluster"], "4xH100");
  EXPECT_EQ(plans[0]["flags"][0], "--dp");
  EXPECT_EQ(plans[0]["peak_bytes"].size(), 4);
  EXPECT_EQ(plans[0]["fits"], true);
  EXPECT_EQ(plans[0]["precision"], "bf16");
  for (std::size_t i = 1; i < plans.size(); ++i) {
    EXPECT_LE(plans[i - 1]["step_seconds"], plans[i]["step_seconds"]);
  }
  const RunPlan& plan = answers[0].plans[0];
  EXPECT_DOUBLE_EQ(plan.cost.value(), 2 * 2 * plan.step.seconds);
  EXPECT_DOUBLE_EQ(plan.tokens_per_second, 16 * 2048 / plan.step.seconds);
}

TEST(Render, TablesShowTheFiguresAndTheCommand) {
  const RunPlan plan{.strategy = {.mesh = {.dp = 2}, .zero = 1},
                     .micro_batch = 4,
                     .flags = {"--dp", "2", "--tp", "1", "--micro-batch", "4", "--zero", "1"},
                     .step = {.seconds = 0.25},
                     .tokens_per_second = 32768,
                     .share_of_peak = 0.4,
                     .total_seconds = 9000,
                     .limit = "arithmetic (80%)",
                     .fullest = {.weights = gibibyte, .activations = gibibyte / 2},
                     .budget = 24 * gibibyte,
                     .fits = true};
  std::vector<PlanAnswer> answers = {{.cluster = "two", .plans = {plan}, .candidates = 9}};
  EXPECT_EQ(plan_table(answers[0], "plait train"), R"(Plans for two in fp32, best first:

step    tokens/s  of peak  memory    total   limited by        flags
250 ms  32.8k     40%      1.50 GiB  2.50 h  arithmetic (80%)  --dp 2 --micro-batch 4 --zero 1

The fullest rank holds 1.50 GiB of 24.0 GiB: weights 1.00 GiB, activations 512 MiB.

plait train --dp 2 --tp 1 --micro-batch 4 --zero 1
)");
  EXPECT_EQ(which_and_why(answers[0]),
            "--dp 2 --micro-batch 4 --zero 1, the fastest that fits: about 250 ms a step in "
            "1.50 GiB a rank, limited by arithmetic (80%)");

  answers.push_back({.cluster = "one", .plans = {plan}, .advice = "use 2 such devices"});
  answers[1].plans[0].fits = false;
  answers[1].plans[0].budget = gibibyte;
  const std::string both = cluster_table(answers);
  EXPECT_TRUE(mentions(both, "step        250 ms            does not fit\n"));
  EXPECT_TRUE(mentions(both, "needs 1.50 GiB on a rank that has 1.00 GiB; use 2 such devices"));
}

}  // namespace
}  // namespace plait
