// Single passes as text in and text out, and the compiler's refusals.
#include "compile/passes.h"

#include <gtest/gtest.h>

#include <set>

#include "compile/programs.h"
#include "graph/text.h"
#include "support/messages.h"

namespace plait {
namespace {

constexpr std::string_view mlp = R"(
parameter "up" [4 6]
parameter "down" [6 4]
value %0 fp32[batch=2 seq=8 embed=4] "x"
value %1 fp32[embed=4 mlp=6] "weight" run of(0)
value %2 fp32[mlp=6 embed=4] "weight" run of(1)
forward block(0) stages[0]:
  0: %3 fp32[batch=2 seq=8 mlp=6] = matmul(%0 %1) {depth=1}
  1: %4 fp32[batch=2 seq=8 embed=4] = matmul(%3 %2) {depth=1}
  2: %5 fp32[batch=2 seq=8 embed=4] = activate(%4) {kind="relu"}
result "y" %5
)";

TEST(Shard, SplittingASummedDimensionGivesAPartialSum) {
  const std::string sharded = to_text(shard(parse_graph(mlp), {.mesh = {.tp = 2}}));
  EXPECT_TRUE(mentions(sharded, R"(
  0: %2 fp32[batch=2 seq=8 mlp=6@tp] = matmul(%5 %0) {depth=1}
  1: %3 fp32[batch=2 seq=8 embed=4] partial(tp) = matmul(%2 %1) {depth=1}
  2: %6 fp32[batch=2 seq=8 embed=4] = all_reduce(%3) over(tp)
  3: %4 fp32[batch=2 seq=8 embed=4] = activate(%6) {kind="relu"}
)"));
}

TEST(Shard, APartialSumThatIsWantedSplitIsReduceScattered) {
  const Strategy strategy{.mesh = {.tp = 2}, .sequence_parallel = true};
  EXPECT_TRUE(mentions(to_text(shard(parse_graph(mlp), strategy)), R"(
  2: %6 fp32[batch=2 seq=8@tp embed=4] partial(tp) stacked(tp) = reshard(%3)
  3: %7 fp32[batch=2 seq=8@tp embed=4] = reduce_scatter(%6) over(tp)
  4: %4 fp32[batch=2 seq=8@tp embed=4] = activate(%7) {kind="relu"}
)"));
}

TEST(Fuse, FoldsABiasAndASumIntoTheirMatmuls) {
  const Graph graph = parse_graph(R"(
parameter "w" [4 4]
parameter "b" [4]
value %0 fp32[seq=8 embed=4] "x"
value %1 fp32[embed=4 embed=4] "weight" run of(0)
value %2 fp32[embed=4] "weight" run of(1)
  0: %3 fp32[seq=8 embed=4] = matmul(%0 %1) {depth=1}
  1: %4 fp32[seq=8 embed=4] = add(%3 %2)
  2: %5 fp32[embed=4 embed=4] = matmul(%0 %4) {depth=1 transpose_a=true}
  3: %6 fp32[embed=4 embed=4] sum of(0) = copy(%5)
result "w" %6
)");
  EXPECT_TRUE(mentions(to_text(fuse(graph)), R"(
  0: %3 fp32[seq=8 embed=4] = matmul(%0 %1 %2) {depth=1}
  1: %4 fp32[embed=4 embed=4] sum of(0) = matmul(%0 %3) {depth=1 transpose_a=true}
result)"));
}

TEST(ReuseBuffers, AnAllReduceGetsACopyOfWhatIsStillNeeded) {
  const Graph graph = parse_graph(R"(
value %0 fp32[seq=8] "x"
  0: %1 fp32[seq=8] partial(tp) = scale(%0) {factor=2.0}
  1: %2 fp32[seq=8] = all_reduce(%1) over(tp)
  2: %3 fp32[seq=8] partial(tp) = scale(%1) {factor=3.0}
)");
  EXPECT_TRUE(mentions(to_text(reuse_buffers(graph)), R"(
  0: %1 fp32[seq=8] partial(tp) = scale(%0) {factor=2.0}
  1: %4 fp32[seq=8] partial(tp) = copy(%1)
  2: %2 fp32[seq=8] in(%4) = all_reduce(%4) over(tp)
)"));
}

std::vector<int> blocks_in_each_stage(const Program& program) {
  std::vector<std::set<int>> blocks(program.mesh.pp);
  for (const Node& node : program.graph.nodes) {
    if (node.phase == Phase::forward) blocks[node.stages[0]].insert(node.block);
  }
  std::vector<int> counts;
  counts.reserve(blocks.size());
  for (const std::set<int>& some : blocks) counts.push_back(static_cast<int>(some.size()));
  return counts;
}

TEST(AssignStages, CountsTheHead) {
  const Strategy strategy{.mesh = {.pp = 2}};
  const Sizes small_head{.layers = 6, .head_dim = 64, .mlp = 768};
  Sizes large_head = small_head;
  large_head.vocab = 50'000;
  EXPECT_EQ(blocks_in_each_stage(program_of("gpt2", small_head, strategy)), (std::vector{4, 4}));
  EXPECT_EQ(blocks_in_each_stage(program_of("gpt2", large_head, strategy)), (std::vector{7, 1}));
}

TEST(AssignStages, FollowsCutsThatAreGivenByHand) {
  const Strategy strategy{.mesh = {.pp = 3}, .stage_layers = {0, 5, 2}};
  EXPECT_EQ(blocks_in_each_stage(program_of("gpt2", {.layers = 7}, strategy)),
            (std::vector{1, 5, 3}));
}

TEST(Compile, RefusesImpossibleLayoutsWithTheNearestThatWork) {
  const auto refusal = [](const Strategy& strategy) {
    return message_of<InputError>([&] { program_of("gpt2", {}, strategy); });
  };
  EXPECT_EQ(refusal({.mesh = {.tp = 4}}),
            "--tp 4 exceeds the model's 3 attention heads; use --dp 2 --tp 2, or --tp 2 --pp 2, or "
            "--dp 4");
  EXPECT_TRUE(
      mentions(refusal({.mesh = {.pp = 6}}), "embedding and head make 4; use --dp 2 --pp 3"));
  EXPECT_TRUE(
      mentions(refusal({.mesh = {.pp = 2}, .virtual_stages = 3}), "use --pp 2 --virtual-stages 2"));
  EXPECT_TRUE(mentions(refusal({.mesh = {.pp = 2}, .stage_layers = {2}}), "there are 2 stages"));
  EXPECT_TRUE(mentions(refusal({.mesh = {.pp = 2}, .stage_layers = {2, 1}}), "adds up to 3"));
  EXPECT_TRUE(mentions(refusal({.mesh = {.pp = 3}, .stage_layers = {1, 0, 1}}), "stage 2 empty"));
}

TEST(Compile, RefusesGroupsAndLayersThatDoNotExist) {
  const auto refusal = [](const Strategy& strategy) {
    return message_of<InputError>([&] { program_of("gpt2", {}, strategy); });
  };
  EXPECT_TRUE(
      mentions(refusal({.mesh = {.dp = 4}, .zero = 1, .shard_group = 3}), "does not divide"));
  EXPECT_TRUE(mentions(refusal({.recompute = Recompute::full, .recompute_layers = 3}), "2 layers"));
}

TEST(ProgramText, ParsesBackToTheSameProgram) {
  const Strategy strategy{.mesh = {.pp = 2, .dp = 2, .cp = 2, .tp = 3},
                          .sequence_parallel = true,
                          .micro_batches = 2,
                          .schedule = ScheduleKind::zero_bubble,
                          .zero = 3};
  for (const std::string_view family : families) {
    const Program program = program_of(family, {.kv_heads = 1}, strategy, DType::bf16);
    EXPECT_TRUE(parse_program(to_text(program)) == program) << family;
  }
}

}  // namespace
}  // namespace plait
