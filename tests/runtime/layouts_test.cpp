// Every layout gives the single-device result.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "graph/share.h"
#include "runtime/experiment.h"
#include "support/configs.h"
#include "support/device.h"
#include "support/towers.h"

namespace plait {
namespace {

void expect_as_on_one_device(const Experiment& experiment) {
  expect_same(run(experiment), run(on_one_device(experiment)));
}

class Draw {
 public:
  explicit Draw(std::uint64_t seed) : random_(seed) {}

  int from(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool coin() { return from(0, 1) == 1; }

  std::vector<int> shares(int ranks) {
    std::vector<int> drawn(ranks);
    for (int& share : drawn) share = from(1, 9);
    return drawn;
  }

  Sizes sizes() {
    const int kv_heads = from(1, 3);
    return {.layers = from(2, 5),
            .heads = kv_heads * from(1, 3),
            .kv_heads = kv_heads,
            .head_dim = 2 * from(2, 3),
            .mlp = from(5, 19),
            .vocab = from(11, 67),
            .tied = coin()};
  }

  Strategy strategy(const Sizes& sizes) {
    Strategy drawn;
    do {
      drawn = {.mesh = {.pp = from(1, 4), .dp = from(1, 4), .cp = from(1, 3), .tp = from(1, 4)},
               .sequence_parallel = coin(),
               .micro_batches = from(1, 5),
               .schedule = static_cast<ScheduleKind>(from(0, 4)),
               .virtual_stages = from(1, 2),
               .bucket_bytes = from(1, 4000)};
    } while (rank_count(drawn.mesh) > 16 || drawn.mesh.tp > sizes.heads ||
             drawn.stages() > sizes.layers + 2);

    drawn.zero = from(0, 3);
    drawn.shard_group = drawn.mesh.dp == 4 && coin() ? 2 : 0;
    drawn.recompute = static_cast<Recompute>(from(0, 2));
    drawn.recompute_layers = from(0, 2);
    drawn.tiles = coin() ? from(2, 9) : 1;
    drawn.offload = static_cast<Offload>(coin() ? from(1, 4) : 0);
    drawn.offload_target = from(0, 3) == 0 ? OffloadTarget::disk : OffloadTarget::host;
    return drawn;
  }

 private:
  std::mt19937_64 random_;
};

// PLAIT_TEST_DRAWS asks for a longer campaign.
TEST(Layouts, RandomOnesGiveEveryGradientOfOneDevice) {
  const char* const asked = std::getenv("PLAIT_TEST_DRAWS");
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : 120); ++seed) {
    Draw draw(seed);
    const std::string_view family = families.at(seed % families.size());
    const Sizes sizes = draw.sizes();
    const Strategy strategy = draw.strategy(sizes);

    const bool with_dropout = draw.coin();
    Experiment experiment = experiment_on(family, sizes, strategy, with_dropout ? 0.2 : 0);
    experiment.seed = seed;
    experiment.rows = draw.from(1, 9);
    experiment.longest_row = draw.from(3, 21);
    experiment.lazy = draw.coin();

    if (draw.coin()) experiment.strategy.mesh.tp_shares = draw.shares(strategy.mesh.tp);
    if (draw.coin() && strategy.zero > 0) {
      experiment.strategy.mesh.zero_shares = draw.shares(strategy.zero_ranks());
    }
    experiment.strategy.ranks_are_their_link = draw.coin();

    const auto [pp, dp, cp, tp, tp_shares, zero_shares] = strategy.mesh;
    SCOPED_TRACE(text("seed {}: {} at pp {} dp {} cp {} tp {}", seed, family, pp, dp, cp, tp));
    expect_as_on_one_device(experiment);
  }
}

TEST(Layouts, HeadsNeedNotDivide) {
  expect_as_on_one_device(experiment_on("gpt2", {.heads = 25}, {.mesh = {.tp = 2}}));
  expect_as_on_one_device(experiment_on("llama", {.heads = 9, .kv_heads = 3}, {.mesh = {.tp = 2}}));
  for (const int tp : {3, 4}) {
    expect_as_on_one_device(
        experiment_on("qwen3", {.heads = 14, .kv_heads = 2, .vocab = 257}, {.mesh = {.tp = tp}}));
  }
}

TEST(Layouts, SharesMayBeUnequal) {
  const Mesh mesh{.dp = 2, .tp = 3, .tp_shares = {50, 1, 9}, .zero_shares = {1, 3}};
  const Dim heads{.name = role::heads, .size = 14};
  const Layout split{.split = {{Axis::tp}}, .flat = 2};
  EXPECT_EQ(share_of({heads}, split, mesh, {.tp = 0}), (Share{{{0, 12}}}));
  EXPECT_EQ(share_of({heads}, split, mesh, {.tp = 1}), (Share{{{12, 13}}}));
  EXPECT_EQ(held_elements({{{0, 12}}}, split, mesh, {.dp = 1}), (Range{3, 12}));

  for (const int zero : {1, 3}) {
    const Experiment experiment =
        experiment_on("qwen3", {.heads = 14, .kv_heads = 2, .vocab = 257},
                      {.mesh = mesh, .sequence_parallel = zero == 1, .zero = zero, .tiles = zero});
    expect_as_on_one_device(experiment);
    EXPECT_EQ(parse_program(to_text(program_for(experiment))).mesh, mesh);
  }
}

TEST(Layouts, AStageMayHaveOnlyTheEmbeddingOrOnlyTheHead) {
  for (const char* family : {"gpt2", "t5"}) {
    expect_as_on_one_device(experiment_on(
        family, {.layers = 7}, {.mesh = {.pp = 3}, .micro_batches = 2, .stage_layers = {0, 7, 0}}));
  }
}

TEST(Layouts, BranchesMayRunSideBySide) {
  const ModelMaker towers = [](std::int64_t batch, std::int64_t seq) {
    return two_towers({.batch = batch, .seq = seq}, 3, 2, 6);
  };
  const std::vector<Strategy> strategies = {
      {.mesh = {.pp = 2}, .stage_layers = {3, 3}},
      {.mesh = {.pp = 3}, .micro_batches = 3, .stage_layers = {3, 3, 0}},
      {.mesh = {.pp = 2, .tp = 2}, .micro_batches = 2, .virtual_stages = 2},
      {.mesh = {.pp = 4, .dp = 2},
       .micro_batches = 2,
       .schedule = ScheduleKind::zero_bubble,
       .stage_layers = {1, 2, 2, 1},
       .zero = 3,
       .recompute = Recompute::full},
      // Valid only because the second stage does not wait for the first.
      {.mesh = {.pp = 3},
       .micro_batches = 2,
       .order = "F0 B0 F1 B1\nF1 F0 B0 B1\nF0 B0 F1 B1",
       .stage_layers = {3, 3, 0}},
  };
  for (const Strategy& strategy : strategies) {
    for (const bool lazy : {false, true}) {
      expect_as_on_one_device(
          {.model = towers, .ids = 11, .classes = 11, .strategy = strategy, .lazy = lazy});
    }
  }
}

TEST(Layouts, ClippingSeesOneNormWithReplicasAndTiedWeights) {
  const std::vector<Strategy> strategies = {
      {.mesh = {.tp = 4}},
      {.mesh = {.dp = 2, .tp = 2}},
      {.mesh = {.pp = 4}},
      {.mesh = {.dp = 4}},
      {.mesh = {.dp = 4}, .zero = 3},
      {.mesh = {.dp = 4}, .zero = 3, .shard_group = 2},
  };
  for (const Strategy& strategy : strategies) {
    Experiment experiment = experiment_on("qwen3", {.heads = 6, .kv_heads = 2}, strategy);
    experiment.optimizer.clip = 0.01;
    const Outcome outcome = run(experiment);
    expect_same(outcome, run(on_one_device(experiment)));

    double squares = 0;
    for (const auto& [name, gradient] : outcome.gradients()) {
      for (const double element : gradient) squares += element * element;
    }
    EXPECT_GT(outcome.steps[0].grad_norm, 0.1);
    EXPECT_NEAR(std::sqrt(squares), 0.01, 1e-6);
  }
}

// Storing takes each element from one of its replicas, and loading gives it to all. Unless they
// were identical, the next step then differs from that of an unbroken run.
TEST(Layouts, ReplicasStayBitIdentical) {
  for (const bool sequence_parallel : {false, true}) {
    const Strategy strategy{.mesh = {.pp = 2, .dp = 2, .tp = 3},
                            .sequence_parallel = sequence_parallel};
    Experiment experiment = experiment_on("qwen3", {.heads = 4, .kv_heads = 2}, strategy);
    const StepSettings step{.rate = 0.01};

    experiment.steps.assign(4, step);
    const Outcome unbroken = run(experiment);
    experiment.steps.assign(2, step);
    experiment.state = run(experiment).state;
    EXPECT_TRUE(run(experiment).state == unbroken.state);
  }
}

TEST(Layouts, NoStageOfZeroDropsAMicroBatch) {
  Experiment experiment = experiment_on("gpt2", {}, {});
  experiment.rows = 11;
  experiment.steps.assign(3, {.rate = 0.1});
  experiment.optimizer.eps = 1;  // or Adam would blow up the noise in the keys' bias
  const Outcome expected = run(experiment);

  for (const int zero : {0, 1, 2, 3}) {
    for (const Offload offload : {Offload::none, Offload::optimizer, Offload::activations}) {
      experiment.strategy = {
          .mesh = {.dp = 3}, .micro_batches = 4, .zero = zero, .offload = offload};
      expect_same(run(experiment), expected);
    }
  }
}

// The table has several chunks of the staging memory, and its size is no multiple of a page.
TEST(Layouts, OffloadChangesNoBit) {
  for (const auto& [dtype, moments] :
       {std::pair(DType::fp32, DType::fp32), std::pair(DType::bf16, DType::bf16)}) {
    Experiment experiment =
        experiment_on("gpt2", {.vocab = 400'003}, {.micro_batches = 2}, 0, dtype);
    experiment.optimizer = {.clip = 0, .moments = moments};
    experiment.steps = {{.rate = 0.01}, {.rate = 0.01, .update = 2}};
    const Outcome expected = run(experiment);

    // The host runs the update, and rounds otherwise than a GPU. There the depths must agree.
    auto bits =
        test_device().kind == DeviceKind::cpu ? std::optional(expected.state) : std::nullopt;
    for (const auto& [depth, target] : {std::pair(Offload::optimizer, OffloadTarget::host),
                                        std::pair(Offload::activations, OffloadTarget::disk)}) {
      experiment.strategy.offload = depth;
      experiment.strategy.offload_target = target;
      const Outcome outcome = run(experiment);
      if (dtype == DType::fp32) expect_same(outcome, expected);
      EXPECT_NEAR(outcome.steps[1].loss, expected.steps[1].loss, 1e-3 * expected.steps[1].loss);
      if (!bits) bits = outcome.state;
      EXPECT_TRUE(outcome.state == *bits);
    }
  }
}

TEST(Layouts, RecomputingRepeatsDropoutExactly) {
  const Strategy keeping{.mesh = {.pp = 2}, .micro_batches = 3, .schedule = ScheduleKind::gpipe};
  Experiment experiment = experiment_on("gpt2", {}, keeping, 0.5);
  const Outcome kept = run(experiment);
  for (const Recompute kind : {Recompute::selective, Recompute::full}) {
    experiment.strategy.recompute = kind;
    const Outcome repeated = run(experiment);
    expect_same(repeated, kept);
    EXPECT_TRUE(repeated.state == kept.state);
  }
}

}  // namespace
}  // namespace plait
