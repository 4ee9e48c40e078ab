// The rules of thumb of distributed training are written nowhere in the planner. They must come out
// of its search.
#include <gtest/gtest.h>

#include "base/strings.h"
#include "plan/requests.h"
#include "support/messages.h"
#include "support/towers.h"

namespace plait {
namespace {

double seconds_with(PlanRequest request, const FixedFlags& fixed) {
  request.fixed = fixed;
  request.finalists = 1;
  return best_of(request).step.seconds;
}

TEST(Rules, AModelThatFitsGetsDataParallelism) {
  const RunPlan plan = best_of(request_for(wide_model(4, 16), find_cluster("8xA100"), 64));
  EXPECT_EQ(plan.strategy.mesh, Mesh{.dp = 8});
  EXPECT_EQ(plan.strategy.recompute, Recompute::none);
  EXPECT_EQ(plan.strategy.offload, Offload::none);
  EXPECT_EQ(plan.strategy.tiles, 1);
}

TEST(Rules, TensorParallelismStaysInsideANode) {
  // With so few rows, the model itself must be split.
  PlanRequest request = request_for(wide_model(8, 96), find_cluster("4x4xA100"), 4);
  request.fixed.cp = 1;
  const RunPlan plan = best_of(request);
  EXPECT_GT(plan.strategy.mesh.tp, 1);
  EXPECT_LE(plan.strategy.mesh.tp, 4);

  // It is the network that stops it.
  const FixedFlags wide{.tp = 8, .cp = 1};
  const double across_nodes = seconds_with(request, wide);
  request.cluster = find_cluster("2x8xA100");
  EXPECT_LT(seconds_with(request, wide), 0.9 * across_nodes);
}

TEST(Rules, SlowNetworksFavourPipelinesAndZero1) {
  PlanRequest request = request_for(wide_model(16), find_cluster("4x2xA100+ethernet"), 64);
  const RunPlan slow = best_of(request);
  EXPECT_GE(slow.strategy.mesh.pp, 4);

  const FixedFlags zero_1{.dp = 8, .micro_batch = 2, .zero = 1, .shard_group = 8};
  const FixedFlags zero_3{.dp = 8, .micro_batch = 2, .zero = 3, .shard_group = 8};
  EXPECT_LT(3 * seconds_with(request, zero_1), seconds_with(request, zero_3));

  request.cluster = find_cluster("8xA100");
  EXPECT_EQ(best_of(request).strategy.mesh.pp, 1);
  EXPECT_GT(1.2 * seconds_with(request, zero_1), seconds_with(request, zero_3));
}

TEST(Rules, ALayerThatDoesNotFitGetsTensorParallelismOrTiles) {
  // One layer has 3.3 billion parameters, so its weights and gradients alone take 18 GiB.
  PlanRequest request = request_for(wide_model(1, 128), find_cluster("8xA100"), 8, 512);
  request.memory = 16 * gibibyte;
  request.fixed.offload = Offload::none;
  const RunPlan split = best_of(request);
  EXPECT_TRUE(split.fits);
  EXPECT_GT(split.strategy.mesh.tp, 1);

  request.cluster = find_cluster("A100");
  request.memory = 5 * gibibyte;
  request.fixed = {};
  const RunPlan tiled = best_of(request);
  EXPECT_TRUE(tiled.fits);
  EXPECT_GT(tiled.strategy.tiles, 1);
}

TEST(Rules, OneLongRowGetsTheContextRing) {
  const RunPlan plan = best_of(request_for(wide_model(2, 2), find_cluster("8xA100"), 1, 131072));
  EXPECT_GE(plan.strategy.mesh.cp, 4);
}

TEST(Rules, LessMemoryCostsTime) {
  PlanRequest request = request_for(wide_model(4), find_cluster("A100"), 16);
  double before = 0;
  Offload depth = Offload::none;
  for (const Bytes budget : {80, 22, 12, 6}) {
    request.memory = budget * gibibyte;
    const RunPlan plan = best_of(request);
    EXPECT_TRUE(plan.fits) << budget;
    EXPECT_LE(plan.peak_bytes[0], request.memory);
    EXPECT_GT(plan.step.seconds, before) << budget;
    EXPECT_GE(plan.strategy.offload, depth);
    before = plan.step.seconds;
    depth = plan.strategy.offload;
  }
  EXPECT_GE(depth, Offload::gradients);
}

TEST(Rules, AFasterDeviceGetsMoreRowsOrLayers) {
  const Cluster pair = parse_cluster_file(
      R"(nodes = [{ devices = [{ model = "RTX-3090" }, { model = "RTX-4090" }] }])", "pair.toml");
  PlanRequest request = request_for(wide_model(12, 8, 1024), pair, 48);
  request.fixed.dp = 2;
  const RunPlan replicas = best_of(request);
  ASSERT_EQ(replicas.replica_rows.size(), 2);
  EXPECT_EQ(replicas.replica_rows[0] + replicas.replica_rows[1], 48);
  EXPECT_GT(replicas.replica_rows[1], 1.5 * replicas.replica_rows[0]);
  EXPECT_GE(replicas.micro_batch * replicas.strategy.micro_batches, replicas.replica_rows[1]);

  request.fixed = {.pp = 2, .virtual_stages = 1};
  const RunPlan stages = best_of(request);
  EXPECT_GT(stages.strategy.stage_layers.at(1), stages.strategy.stage_layers.at(0));
  EXPECT_LT(stages.step.seconds, 0.85 * seconds_with(request, {.pp = 2, .stage_layers = {{6, 6}}}));

  request.cluster = find_cluster("2xRTX-3090");
  EXPECT_LT(replicas.step.seconds, 0.8 * seconds_with(request, {.dp = 2}));
}

Cluster bridged(std::string_view devices) {
  return parse_cluster_file(
      text(R"(nodes = [{{ link = {{ kind = "nvlink" }}, devices = [{}] }}])", devices),
      "pair.toml");
}

TEST(Rules, AFasterDeviceGetsMoreHeads) {
  const Cluster pair = bridged(R"({ model = "A100" }, { model = "H100" })");
  PlanRequest request = request_for(wide_model(2), pair, 1);
  request.fixed.cp = 1;
  const RunPlan plan = best_of(request);
  const std::vector<int>& shares = plan.strategy.mesh.tp_shares;
  ASSERT_EQ(shares.size(), 2);
  EXPECT_GT(shares[1], 1.5 * shares[0]);
  EXPECT_GT(plan.peak_bytes[1], 1.4 * plan.peak_bytes[0]);
  EXPECT_LT(plan.step.seconds, 0.8 * seconds_with(request, {.tp = 2, .tp_shares = {1, 1}}));
}

TEST(Rules, ASmallerDeviceGetsASmallerShardIfItMust) {
  const Cluster pair = bridged(R"({ model = "A100", memory_gib = 16 }, { model = "A100" })");
  PlanRequest request = request_for(wide_model(8), pair, 8, 512);
  request.fixed = {.dp = 2, .offload = Offload::none};
  const RunPlan plan = best_of(request);
  ASSERT_TRUE(plan.fits);
  ASSERT_EQ(plan.strategy.mesh.zero_shares.size(), 2);
  EXPECT_LE(plan.peak_bytes[0], 16 * gibibyte);
  const FootprintOptions on_gpu{.on_gpu = true};
  EXPECT_EQ(plan.peak_bytes[1],
            footprint_of(program_for(request, plan), {.dp = 1}, on_gpu).total());

  request.job.config = wide_model(1, 8);
  EXPECT_TRUE(best_of(request).strategy.mesh.zero_shares.empty());

  request.job.config = wide_model(8);
  request.fixed.zero_shares = {1, 1};
  EXPECT_FALSE(best_of(request).fits);
}

TEST(Rules, IndependentBranchesRunSideBySide) {
  // One row leaves nothing for replicas or a pipeline of micro-batches, and the link is too slow
  // for tensor parallelism. Equal stages would cut the first tower in two.
  PlanRequest request = request_for("", find_cluster("2xRTX-4090"), 1, 16384);
  request.job.writer = [](const ModelOptions& options) { return two_towers(options, 6, 4, 4096); };
  request.fixed.cp = 1;
  const RunPlan plan = best_of(request);
  EXPECT_EQ(plan.strategy.mesh, Mesh{.pp = 2});
  EXPECT_EQ(plan.strategy.stage_layers, (std::vector{6, 5}));

  const double alone = seconds_with(request, {.dp = 1, .tp = 1, .cp = 1, .pp = 1});
  EXPECT_LT(plan.step.seconds, 0.75 * alone);
  EXPECT_LT(plan.step.seconds, 0.9 * seconds_with(request, {.pp = 2, .stage_layers = {{5, 6}}}));
}

TEST(Rules, IslandsOfOneGpuNeedRoomForNcclAsReplicasDo) {
  PlanRequest request = request_for(wide_model(2), find_cluster("2xRTX-4090"), 8, 512);
  request.fixed = {.dp = 2};
  const Bytes of_replicas = best_of(request).fullest.process;

  request.fixed = {};
  request.job.sync = {.kind = SyncKind::diloco, .islands = 2, .every = 10};
  EXPECT_EQ(best_of(request).fullest.process, of_replicas);
}

TEST(Rules, AFragmentInFlightNeedsRoomForItsLargestTensor) {
  PlanRequest request = request_for(wide_model(1, 8), find_cluster("2xRTX-4090"), 8, 512);
  request.job.sync = {
      .kind = SyncKind::diloco, .islands = 2, .every = 16, .fragments = 8, .overlap = 2};
  EXPECT_GT(best_of(request).fullest.buffers, 4 * 32000 * 1024);  // the embedding in fp32
}

TEST(Rules, ASlowLinkBringsASuggestionOfIslandsButNoSuchPlan) {
  PlanRequest request = request_for(wide_model(2, 16), find_cluster("4x2xA100+wan"), 64);
  const PlanAnswer slow = find_plans(request);
  EXPECT_TRUE(mentions(slow.suggestion, "--sync diloco --islands 4"));
  EXPECT_TRUE(mentions(slow.suggestion, "the first node alone"));
  EXPECT_EQ(rank_count(slow.plans[0].strategy.mesh), 8);
  EXPECT_EQ(slow.plans[0].step.spent_on(Cause::sync), 0);

  request.job.sync = {.kind = SyncKind::diloco, .islands = 4, .every = 10};
  const RunPlan plain = best_of(request);
  EXPECT_EQ(plain.strategy.mesh, Mesh{.dp = 2});
  EXPECT_TRUE(join(plain.flags, " ").starts_with("--dp 8"));
  EXPECT_EQ(plain.peak_bytes.size(), 8);

  // Each node sends 3/2 of the 234 million weights at most at 1 Gbit/s, once in ten steps.
  const double least = 1.5 * 4 * 233.8e6 / 125e6 / 10;
  EXPECT_GT(plain.step.spent_on(Cause::sync), least);
  EXPECT_LT(plain.step.spent_on(Cause::sync), 1.5 * least);

  request.job.sync.compression = Compression::int8;
  const double compressed = best_of(request).step.spent_on(Cause::sync);
  EXPECT_NEAR(compressed / plain.step.spent_on(Cause::sync), 0.5, 0.06);
  request.job.sync.fragments = 2;
  request.job.sync.overlap = 5;
  EXPECT_LT(best_of(request).step.spent_on(Cause::sync), 0.9 * compressed);

  EXPECT_EQ(find_plans(request_for(wide_model(2, 16), find_cluster("4x2xA100"), 256)).suggestion,
            "");
}

TEST(Rules, AStageThatItsEmbeddingFillsGetsFewerLayers) {
  PlanRequest request =
      request_for(*known_model_config("llama-3.1-8b"), find_cluster("8xRTX-4090"), 64);
  request.fixed = {.pp = 8, .offload = Offload::none};
  const RunPlan best = best_of(request);
  EXPECT_TRUE(best.fits);
  ASSERT_EQ(best.strategy.stage_layers.size(), best.strategy.stages());
  EXPECT_LT(best.strategy.stage_layers[0], 4);
}

TEST(Rules, ASmallerDeviceGetsFewerLayers) {
  const Cluster pair = parse_cluster_file(
      R"(nodes = [{ devices = [{ model = "A100", memory_gib = 20 }, { model = "A100" }] }])",
      "pair.toml");
  PlanRequest request = request_for(wide_model(12), pair, 16);
  request.fixed.offload = Offload::none;
  const RunPlan plan = best_of(request);
  EXPECT_TRUE(plan.fits);
  EXPECT_LE(plan.peak_bytes[0], 20 * gibibyte);
  EXPECT_GT(plan.peak_bytes[1], 30 * gibibyte);
}

}  // namespace
}  // namespace plait
