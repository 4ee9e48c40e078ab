#include "plan/planner.h"

#include <gtest/gtest.h>

#include "base/strings.h"
#include "compile/passes.h"
#include "plan/candidates.h"
#include "plan/evaluate.h"
#include "plan/render.h"
#include "plan/requests.h"
#include "support/messages.h"

namespace plait {
namespace {

std::string refusal_with(const FixedFlags& fixed) {
  PlanRequest request = small_request();
  request.fixed = fixed;
  return message_of<InputError>([&] { find_plans(request); });
}

std::string json_of(const PlanAnswer& answer) { return plans_json({&answer, 1}); }

TEST(Planner, EveryFamilyGetsPlansThatVerifyAndHoldTheBatch) {
  for (const std::string_view family : families) {
    const PlanRequest request = request_for(config_of(family), cpu_cluster(4), 7, 24);
    const PlanAnswer answer = find_plans(request);
    EXPECT_FALSE(answer.plans.empty()) << family;
    for (const RunPlan& plan : answer.plans) {
      const Strategy& strategy = plan.strategy;
      const Program program = program_for(request, plan);
      EXPECT_NO_THROW(verify(program)) << family;
      EXPECT_GE(plan.micro_batch * strategy.micro_batches * strategy.mesh.dp, 7);
      ASSERT_EQ(plan.peak_bytes.size(), 4);
      EXPECT_EQ(plan.peak_bytes[0], footprint_of(program, {}, {}).total()) << family;
      EXPECT_EQ(forecast_timeline(request, plan, program).size(), strategy.mesh.pp);
    }
  }
}

TEST(Planner, IsDeterministic) {
  EXPECT_EQ(json_of(find_plans(small_request())), json_of(find_plans(small_request())));
}

TEST(Planner, FindsTheBestOfAllCandidates) {
  PlanRequest request = request_for(wide_model(2, 16), find_cluster("2xRTX-4090"), 8);
  request.fixed.offload = Offload::none;
  const Candidates all = rank_candidates(
      request, build_model(request.job.config, {.dtype = DType::bf16, .seq = request.job.seq}));
  ASSERT_GT(all.likely.size(), 50);

  const double chosen = best_of(request).step.seconds;
  int fitting = 0;
  for (const Candidate& candidate : all.likely) {
    const RunPlan plan = evaluate(request, candidate).plan;
    if (!plan.fits) continue;
    ++fitting;
    EXPECT_LT(chosen, 1.02 * plan.step.seconds) << join(plan.flags, " ");
  }
  EXPECT_GT(fitting, 10);
}

TEST(Planner, HonoursEveryFixedFlag) {
  PlanRequest request = small_request("8xA100");
  request.fixed = {.tp = 2,
                   .pp = 2,
                   .sequence_parallel = true,
                   .micro_batch = 3,
                   .schedule = ScheduleKind::gpipe,
                   .stage_layers = {{1, 3}},
                   .zero = 2,
                   .shard_group = 2,
                   .keeps_gathers = false,
                   .recompute_layers = 1,
                   .tiles = 2,
                   .offload = Offload::gradients,
                   .offload_target = OffloadTarget::disk};
  request.memory = 20 * gibibyte;
  const PlanAnswer answer = find_plans(request);
  ASSERT_EQ(answer.plans.size(), 1);
  EXPECT_EQ(answer.plans[0].strategy.micro_batches, 3);
  EXPECT_EQ(join(answer.plans[0].flags, " "),
            "--dp 2 --tp 2 --cp 1 --pp 2 --sequence-parallel --micro-batch 3 --schedule gpipe "
            "--stage-layers 1 3 --zero 2 --gather micro-batch --shard-group 2 --recompute full "
            "--recompute-layers 1 "
            "--tile 2 --offload nvme --offload-depth gradients --memory 20GiB");
}

TEST(Planner, AWholeMeshMayLeaveDevicesIdle) {
  PlanRequest request = small_request();
  request.fixed = {.dp = 3, .tp = 1, .cp = 1, .pp = 1};
  EXPECT_EQ(best_of(request).peak_bytes.size(), 3);
}

TEST(Planner, RefusesWhatCannotWork) {
  EXPECT_TRUE(mentions(refusal_with({.dp = 4, .tp = 2}), "--dp 4 --tp 2 needs 8 devices"));
  EXPECT_TRUE(mentions(refusal_with({.tp = 3}), "on the 4 devices of 4xA100 has --tp 3"));
  EXPECT_TRUE(mentions(refusal_with({.dp = 4, .shard_group = 3}), "does not divide the 4"));
  EXPECT_TRUE(mentions(refusal_with({.tp = 0}), "a degree of 0"));
  EXPECT_TRUE(mentions(refusal_with({.pp = 4, .virtual_stages = 2}), "needs 8 stages"));
  EXPECT_TRUE(mentions(refusal_with({.stage_layers = {{1, 1}}}), "adds up to 2"));

  PlanRequest request = small_request("V100");
  request.job.precision = DType::bf16;
  EXPECT_TRUE(mentions(message_of<InputError>([&] { find_plans(request); }), "--precision fp16"));
}

TEST(Planner, SearchesForAQuickerOrder) {
  PlanRequest request = request_for(wide_model(8, 32, 1024), find_cluster("4xA100"), 8);
  request.fixed = {.pp = 4, .micro_batch = 1, .virtual_stages = 1};
  const RunPlan named = best_of(request);
  request.fixed.search_order = true;
  const RunPlan searched = best_of(request);

  ASSERT_FALSE(searched.order.empty());
  EXPECT_LT(searched.step.seconds, named.step.seconds);
  EXPECT_NO_THROW(verify(program_for(request, searched)));
  EXPECT_TRUE(mentions(join(searched.flags, " "), "--schedule auto"));

  request.memory = std::ranges::max(named.peak_bytes);
  EXPECT_LE(std::ranges::max(best_of(request).peak_bytes), request.memory);
}

TEST(Planner, SearchesForAnOrderOfInterleavedStages) {
  PlanRequest request = request_for(wide_model(8, 32, 1024), find_cluster("4xA100"), 8);
  request.fixed = {.pp = 4, .micro_batch = 1, .virtual_stages = 2};
  const RunPlan named = best_of(request);
  request.fixed.search_order = true;
  const RunPlan searched = best_of(request);

  EXPECT_EQ(stage_count(searched.order), 8);
  EXPECT_LT(searched.step.seconds, 0.97 * named.step.seconds);
  EXPECT_NO_THROW(verify(program_for(request, searched)));
}

TEST(Planner, ForecastsAGivenOrderAndGivenRows) {
  PlanRequest request = small_request("2xA100");
  request.fixed = {.pp = 2, .micro_batch = 8, .schedule = ScheduleKind::naive};
  const double naive = best_of(request).step.seconds;
  request.fixed = {
      .pp = 2, .order = parse_schedule("F0 B0 F1 B1\nF0 B0 F1 B1"), .virtual_stages = 1};
  EXPECT_EQ(best_of(request).step.seconds, naive);
  request.fixed.order = parse_schedule("F0 F1 B0 B1\nF0 B0 F1 B1");
  EXPECT_LT(best_of(request).step.seconds, 0.9 * naive);
  request.fixed.micro_batch = 2;
  EXPECT_TRUE(mentions(refusal_with(request.fixed), "--order has 2 micro-batches"));

  request.fixed = {.dp = 2, .replica_rows = {1, 1}};
  const double even = best_of(request).step.seconds;
  request.fixed.replica_rows = {3, 1};
  EXPECT_NEAR(best_of(request).step.seconds / even, 1.5, 0.1);
}

TEST(Planner, PricesParameterServers) {
  PlanRequest request = small_request("4xRTX-4090");
  request.fixed = {.dp = 4, .micro_batch = 4, .zero = 0};
  const double ring = best_of(request).step.spent_on(Cause::dp);
  request.fixed.servers = 4;
  EXPECT_NEAR(best_of(request).step.spent_on(Cause::dp) / ring, 1, 0.05);
  request.fixed.servers = 1;
  const RunPlan lone = best_of(request);
  EXPECT_GT(lone.step.spent_on(Cause::dp), 1.9 * ring);
  EXPECT_TRUE(mentions(join(lone.flags, " "), "--reduce parameter-server --servers 1"));
}

// With these settings, and `count` GPUs each.
Cluster two_nodes(int count, std::string_view first, std::string_view second) {
  const std::string devices = text(R"(devices = [{{model = "A100", count = {}}}])", count);
  return parse_cluster_file(text("network = {{kind = \"ethernet\", gb_s = 1}}\n"
                                 "[[nodes]]\n{0}\n{1}\n[[nodes]]\n{0}\n{2}",
                                 devices, first, second),
                            "two.toml");
}

TEST(Planner, ExpectsTheNetworkInAnyStageThatStraddlesIt) {
  PlanRequest request = request_for(wide_model(6, 8), two_nodes(3, "", ""), 12);
  request.fixed = {.dp = 2, .tp = 1, .cp = 1, .pp = 3, .zero = 3};
  const Candidates all = rank_candidates(
      request, build_model(request.job.config, {.dtype = DType::bf16, .seq = request.job.seq}));
  EXPECT_EQ(all.likely.at(0).seating->zero.at(2).within.nodes, 2);
}

TEST(Planner, TheSlowerHostSetsThePaceOfOffloadWhereverItStands) {
  for (const auto& [slow, target] : {std::pair("disk_gb_s = 0.03", OffloadTarget::disk),
                                     std::pair("memory_gb_s = 1", OffloadTarget::host)}) {
    const auto seconds = [&](std::string_view first, std::string_view second) {
      PlanRequest request = request_for(wide_model(2, 8), two_nodes(1, first, second), 2);
      request.fixed = {.dp = 2, .zero = 3, .offload = Offload::weights, .offload_target = target};
      return best_of(request).step.seconds;
    };
    EXPECT_GT(seconds(slow, ""), 2 * seconds("", ""));
    EXPECT_DOUBLE_EQ(seconds("", slow), seconds(slow, ""));
  }
}

TEST(Planner, SaysTheSmallestChangeThatFits) {
  const auto advice_for = [](const PlanRequest& request) {
    const PlanAnswer answer = find_plans(request);
    EXPECT_FALSE(answer.plans.at(0).fits);
    EXPECT_TRUE(which_and_why(answer).starts_with("no plan fits"));
    return answer.advice;
  };

  PlanRequest request = request_for(wide_model(8), find_cluster("2xRTX-4090"), 8);
  request.fixed = {.dp = 2, .zero = 0, .offload = Offload::none};
  EXPECT_TRUE(mentions(advice_for(request), "leave out --zero"));

  request.fixed = {};
  request.memory = gibibyte / 2;
  EXPECT_TRUE(mentions(advice_for(request), "raise the budget to --memory"));

  request = request_for(wide_model(4, 96), find_cluster("RTX-4090"), 8);
  EXPECT_TRUE(mentions(advice_for(request), "use 2 such devices"));

  request.job.config = wide_model(16, 96);
  EXPECT_TRUE(mentions(advice_for(request), "--offload nvme"));
}

}  // namespace
}  // namespace plait
