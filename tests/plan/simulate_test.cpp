#include "plan/simulate.h"

#include <gtest/gtest.h>

#include <numeric>

#include "graph/op.h"
#include "plan/kernel_time.h"
#include "plan/link_time.h"
#include "plan/profile.h"
#include "plan/rehearsal.h"
#include "plan/requests.h"

namespace plait {
namespace {

Graph lowered_for(const Strategy& strategy, int layers, int vocab = 128) {
  const ModelOptions options{.dtype = DType::bf16, .batch = strategy.mesh.dp, .seq = 1024};
  return lower(build_model(wide_model(layers, 8, vocab), options), {}, strategy);
}

Program program_of(const Strategy& strategy, int layers) {
  return schedule_program(lowered_for(strategy, layers), strategy, make_schedule(strategy));
}

Prices prices_on(const Program& program, std::string_view cluster) {
  return price(program, find_cluster(cluster), std::vector<double>(program.mesh.dp, 1));
}

Route route_on(std::string_view name, const Mesh& mesh, const Party& party) {
  const Cluster cluster = find_cluster(name);
  return route_of(party, mesh, berths_of(cluster), cluster.network);
}

TEST(Collectives, FollowTheirClosedForms) {
  const Route node{.ranks = 8, .inner_rate = 100, .inner_latency = 2};
  EXPECT_DOUBLE_EQ(ring_seconds(node, 800), (7 * 2) + 7);
  EXPECT_DOUBLE_EQ(all_reduce_seconds(node, 800), 2 * ((7 * 2) + 7));
  EXPECT_DOUBLE_EQ(send_seconds(node, 800), 2 + 8);

  // A tree's latency grows with the logarithm of the nodes, and a ring moves fewer bytes.
  const Route many{.ranks = 64, .nodes = 64, .outer_rate = 1, .outer_latency = 1};
  EXPECT_DOUBLE_EQ(all_reduce_seconds(many, 64), 2 * (6 + 64));
  EXPECT_DOUBLE_EQ(all_reduce_seconds(many, 6400), 2 * (63 + 6300));
}

TEST(Routes, ShareANodesNetwork) {
  const Party replicas{.over = {Axis::dp}, .stages = {0}};
  const Route alone = route_on("2x8xA100+ethernet", {.dp = 16}, replicas);
  const Route one_of_eight = route_on("2x8xA100+ethernet", {.dp = 2, .tp = 8}, replicas);
  EXPECT_EQ(alone.nodes, 2);
  EXPECT_DOUBLE_EQ(alone.rate(), 8 * one_of_eight.rate());

  const Party tensor{.over = {Axis::tp}, .stages = {0}};
  EXPECT_EQ(route_on("3x8xA100", {.dp = 6, .tp = 4}, tensor).nodes, 1);
  EXPECT_EQ(route_on("3x8xA100", {.dp = 8, .tp = 3}, tensor).nodes, 2);  // ranks 6, 7 and 8

  Party hybrid{.over = {Axis::dp}, .stages = {0}, .shard_group = 8};
  EXPECT_EQ(route_on("4x8xA100", {.dp = 32}, hybrid).nodes, 1);
  hybrid.across_groups = true;
  EXPECT_EQ(route_on("4x8xA100", {.dp = 32}, hybrid).ranks, 4);
}

TEST(Kernels, SmallAndBadlyTiledProductsAreInefficient) {
  const Processor gpu = find_cluster("A100").machines[0].devices[0];
  const auto share_of_peak = [&](double rows, double columns, double depth) {
    const KernelWork work{.kind = KernelWork::Kind::product,
                          .dtype = DType::bf16,
                          .flops = 2 * rows * columns * depth,
                          .bytes = 2 * ((rows * depth) + (depth * columns) + (rows * columns)),
                          .rows = rows,
                          .columns = columns,
                          .depth = depth};
    return work.flops / kernel_seconds(work, gpu) / gpu.bf16_rate;
  };
  EXPECT_GT(share_of_peak(8192, 8192, 8192), 0.7);
  EXPECT_LT(share_of_peak(8192, 8192, 8192), 1);
  EXPECT_LT(share_of_peak(256, 256, 256), 0.1);
  EXPECT_LT(share_of_peak(8192, 50257, 768), 0.6 * share_of_peak(8192, 50304, 768));
}

TEST(Kernels, TheRanksSharesAddUpToTheModelsFlops) {
  const auto flops_of = [](const Strategy& strategy) {
    const Graph graph = lowered_for(strategy, 2);
    double flops = 0;
    for (const Node& node : graph.nodes) {
      flops += work_of(graph, node, {.mesh = strategy.mesh}).flops;
    }
    return flops * strategy.mesh.tp * strategy.mesh.cp;
  };
  const double whole = flops_of({});
  EXPECT_DOUBLE_EQ(flops_of({.mesh = {.dp = 2, .cp = 2, .tp = 4}, .sequence_parallel = true}),
                   whole);

  // The backward pass of attention also repeats the scores.
  const double scores = 2 * (1024.0 * 1024 * 1024);
  EXPECT_DOUBLE_EQ(whole - scores, model_flops(build_model(wide_model(2, 8, 128), {.seq = 1024})));
}

// With free transfers, and a second for each phase of each pipeline rank and micro-batch.
double idle_share(ScheduleKind kind, int ranks, int micro_batches, int chunks = 1) {
  const Strategy strategy{.mesh = {.pp = ranks},
                          .micro_batches = micro_batches,
                          .schedule = kind,
                          .virtual_stages = chunks,
                          .stage_layers = std::vector(ranks * chunks, 1)};
  const Graph graph = lowered_for(strategy, strategy.stages());
  std::map<std::pair<Phase, int>, int> kernels;
  const auto counts = [](const Node& node) {
    return !node.op->transfer && !is_per_step(node.phase);
  };
  for (const Node& node : graph.nodes)
    kernels[{node.phase, node.stages[0]}] += counts(node) ? 1 : 0;

  Prices prices;
  for (const Node& node : graph.nodes) {
    const double busy = counts(node) ? 1.0 / chunks / kernels[{node.phase, node.stages[0]}] : 0;
    prices.nodes.push_back({.cause = counts(node) ? Cause::arithmetic : Cause::pp, .busy = busy});
  }
  const Simulation step =
      simulate(schedule_program(graph, strategy, make_schedule(strategy)), prices);
  return step.spent_on(Cause::pp) / step.seconds;
}

TEST(Simulator, BubblesFollowTheirClosedForms) {
  using enum ScheduleKind;
  EXPECT_NEAR(idle_share(naive, 4, 8), 3.0 / 4, 1e-9);
  EXPECT_NEAR(idle_share(gpipe, 4, 8), 3.0 / (8 + 3), 1e-9);
  EXPECT_NEAR(idle_share(one_f_one_b, 4, 8), 3.0 / (8 + 3), 1e-9);
  EXPECT_NEAR(idle_share(interleaved, 4, 8, 2), 3.0 / (16 + 3), 1e-9);
  EXPECT_NEAR(idle_share(zero_bubble, 4, 8), 3.0 / (24 + 3), 1e-9);
}

TEST(Links, CpusAndServersCrossTheNetworkOnceForEachHost) {
  const Route route{
      .ranks = 12, .nodes = 3, .inner_rate = 100, .outer_rate = 1, .has_levels = true};
  EXPECT_DOUBLE_EQ(all_reduce_seconds(route, 600), (2 * 0.75 * 6) + (2 * 400));
  EXPECT_DOUBLE_EQ(server_seconds(route, 12, 600), all_reduce_seconds(route, 600));
  EXPECT_DOUBLE_EQ(server_seconds(route, 1, 600), (3 * 6) + (2 * 600));
}

TEST(Simulator, GradientsTravelBehindTheBackwardPass) {
  const Program program = program_of({.mesh = {.dp = 2}, .bucket_bytes = 1 << 20}, 8);
  const Prices prices = prices_on(program, "2xA100");
  double on_links = 0;
  for (const NodePrice& node : prices.nodes) on_links += node.link;

  const Simulation step = simulate(program, prices);
  EXPECT_GT(step.spent_on(Cause::dp), 0);
  EXPECT_LT(step.spent_on(Cause::dp), 0.5 * on_links);
}

TEST(Simulator, OnCpusNothingOverlaps) {
  const Program program = program_of({.mesh = {.dp = 2}}, 2);
  Cluster cores = cpu_cluster(2);
  for (Processor& core : cores.machines[0].devices) core.bf16_rate = core.fp32_rate;
  const Prices prices = price(program, cores, std::vector{1.0, 1.0});

  double all = 0;
  for (const NodePrice& node : prices.nodes) all += std::max(node.busy, node.link);
  EXPECT_NEAR(simulate(program, prices).seconds / all, 1, 1e-9);
}

TEST(Simulator, TinyKernelsWaitForTheirLaunches) {
  const Program program = compile(build_model(config_of("gpt2"), {.seq = 8}), {}, {});
  const double launches =
      static_cast<double>(program.graph.nodes.size()) * gpu_tuning.launch_seconds;
  EXPECT_NEAR(simulate(program, prices_on(program, "H100")).seconds / launches, 1, 0.01);
}

TEST(Simulator, OffloadTakesAtLeastAsLongAsItsBytesNeed) {
  const Program program = program_of({.offload = Offload::activations}, 4);
  const std::vector rows = {1.0};
  const Prices prices = price(program, find_cluster("A100"), rows, {OffloadTarget::disk});
  double bytes = 0;
  for (const auto& [opcode, subject, micro_batch] : program.ranks[0]) {
    if (opcode == Opcode::fetch || opcode == Opcode::stash) bytes += prices.value_bytes[subject];
  }

  const Simulation on_disk = simulate(program, prices);
  EXPECT_GT(bytes, 0);
  EXPECT_GT(on_disk.seconds, bytes / Machine().disk_rate);
  EXPECT_GT(on_disk.seconds, 2 * simulate(program, prices_on(program, "A100")).seconds);
}

TEST(Simulator, TheTimelineAndTheCausesAccountForTheStep) {
  const Program program = program_of({.mesh = {.pp = 2, .dp = 2, .tp = 2}, .micro_batches = 3}, 4);
  ForecastTimeline timeline;
  const Simulation step = simulate(program, prices_on(program, "2x4xA100"), &timeline);
  EXPECT_NEAR(std::reduce(step.causes.begin(), step.causes.end()), step.seconds, 1e-12);

  ASSERT_EQ(timeline.size(), 2);
  double last = 0;
  for (const std::vector<ForecastSpan>& spans : timeline) {
    double free_at = 0;
    for (const ForecastSpan& span : spans) {
      if (span.kind == ForecastSpan::Kind::transfer) continue;
      EXPECT_GE(span.begin, free_at);
      free_at = span.end;
    }
    last = std::max(last, free_at);
  }
  EXPECT_DOUBLE_EQ(last, step.seconds);
}

TEST(Rehearsal, StandsForTheWholeStep) {
  using enum ScheduleKind;
  for (const Strategy& strategy : std::vector<Strategy>{
           {.mesh = {.dp = 4}, .micro_batches = 12, .zero = 3},
           {.mesh = {.pp = 4}, .micro_batches = 35},
           {.mesh = {.pp = 4}, .micro_batches = 64, .schedule = interleaved, .virtual_stages = 2},
           {.mesh = {.pp = 2, .dp = 2}, .micro_batches = 21, .schedule = zero_bubble}}) {
    const Program whole = program_of(strategy, 8);
    const Rehearsal rehearsal = rehearse(lowered_for(strategy, 8), strategy);
    const Prices prices = prices_on(whole, "2x2xA100");
    ASSERT_GT(rehearsal.more_rounds, 0);
    EXPECT_NEAR(simulate(rehearsal, prices).seconds / simulate(whole, prices).seconds, 1, 0.01)
        << strategy.micro_batches;
    for (const int rank : {0, strategy.mesh.pp - 1}) {
      const Footprint exact = footprint_of(whole, {.pp = rank}, {});
      const Footprint forecast = footprint_of(rehearsal, {.pp = rank}, {});
      EXPECT_EQ(forecast.activations, exact.activations);
      EXPECT_EQ(forecast.process, exact.process);
      EXPECT_GE(forecast.total(), exact.total());
      EXPECT_LE(forecast.total(), exact.total() + (exact.block() / 100));
    }
  }
}

}  // namespace
}  // namespace plait
