// What ZeRO, recomputation, tiling and offload save, and what they pay.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compile/memory.h"
#include "compile/placement.h"
#include "compile/programs.h"
#include "compile/scratch.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

// The bytes for each parameter that a rank holds throughout a step in mixed precision.
struct ModelState {
  double optimizer = 0;  // the master weights and both moments
  double weights = 0;
  double gradients = 0;
};

ModelState state_at(int zero) {
  constexpr Sizes sizes{.layers = 2, .heads = 32, .kv_heads = 32, .head_dim = 128, .mlp = 11008};
  const Program program =
      program_of("llama", sizes, {.mesh = {.dp = 64}, .zero = zero}, DType::bf16);
  const Graph& graph = program.graph;

  double parameters = 0;
  for (const Parameter& parameter : graph.parameters) parameters += parameter.count();

  // Below stage 3, a rank's part of the bf16 weights lasts only until the gather.
  ModelState state;
  for (const ValueInfo& value : graph.values) {
    if (value.parameter < 0) continue;
    const double bytes = buffer_bytes(value.type, value.layout, program.mesh, {}) / parameters;
    const bool is_kept = value.lifetime == Lifetime::step && (value.layout.flat > 1) == (zero == 3);
    if (value.lifetime == Lifetime::run) state.optimizer += bytes;
    if (value.lifetime == Lifetime::sum) state.gradients += bytes;
    if (value.type.dtype == DType::bf16 && is_kept) state.weights += bytes;
  }
  return state;
}

// Rajbhandari et al. (2020), figure 1: 7.5B parameters on 64 ranks. The paper's gradients have two
// bytes, and Plait's fp32 sums take as much again.
TEST(Zero, HoldsTheBytesOfThePaper) {
  constexpr std::array gigabytes = {120.0, 31.4, 16.6, 1.9};
  for (int zero = 0; zero <= 3; ++zero) {
    const ModelState state = state_at(zero);
    EXPECT_NEAR(7.5 * (state.optimizer + state.weights + state.gradients / 2), gigabytes.at(zero),
                0.05);
  }
}

constexpr Sizes deep{.layers = 12, .heads = 4, .kv_heads = 4, .head_dim = 32, .mlp = 512};

Bytes peak(const Strategy& strategy) {
  return plan_memory(program_of("llama", deep, strategy), {}).total;
}

TEST(Zero, EachStageLowersThePeak) {
  const auto at = [](int zero) {
    return peak({.mesh = {.dp = 8}, .micro_batches = 2, .zero = zero});
  };
  EXPECT_LT(at(1), 0.75 * at(0));
  EXPECT_LT(at(2), 0.85 * at(1));
  EXPECT_LT(at(3), 0.85 * at(2));
}

TEST(Zero, GathersABlocksWeightsWhileTheOneBeforeRuns) {
  const Program program = program_of("llama", deep, {.mesh = {.dp = 2}, .zero = 3});
  const Instructions& code = program.ranks[0];
  const auto first = [&](Opcode opcode, const Op& op, Phase phase, int block) {
    const auto found = std::ranges::find_if(code, [&](const Instruction& instruction) {
      if (instruction.opcode != opcode) return false;
      const Node& node = program.graph.nodes[instruction.subject];
      return node.op == &op && node.phase == phase && node.block == block;
    });
    if (found == code.end()) fail("block {} has no {}", block, op.name);
    return found - code.begin();
  };

  for (const auto& [phase, next] : {std::pair(Phase::forward, 1), std::pair(Phase::backward, -1)}) {
    const auto running = first(Opcode::compute, op::matmul, phase, 5);
    EXPECT_LT(first(Opcode::start, op::all_gather, phase, 5 + next), running);
    EXPECT_GT(first(Opcode::wait, op::all_gather, phase, 5 + next), running);
    EXPECT_GT(first(Opcode::start, op::all_gather, phase, 5 + (2 * next)), running);
  }
}

double matmul_flops(const Strategy& strategy) {
  const Graph graph = program_of("llama", deep, strategy).graph;
  double flops = 0;
  for (const Node& node : graph.nodes) flops += node.op == &op::matmul ? cost_of(graph, node) : 0;
  return flops;
}

TEST(Recompute, TradesWorkForActivations) {
  // GPipe's order keeps all micro-batches, so that activations outweigh the weights.
  const auto strategy = [](Recompute kind, int layers = 0) {
    return Strategy{.micro_batches = 8,
                    .schedule = ScheduleKind::gpipe,
                    .recompute = kind,
                    .recompute_layers = layers};
  };
  const Strategy none = strategy(Recompute::none);
  const Strategy selective = strategy(Recompute::selective);
  const Strategy half = strategy(Recompute::full, 6);
  const Strategy full = strategy(Recompute::full);

  EXPECT_LT(peak(selective), 0.9 * peak(none));
  EXPECT_LT(peak(half), 0.8 * peak(none));
  EXPECT_LT(peak(full), 0.8 * peak(half));

  // A layer's last matmul is not repeated, so the cost is below a whole forward pass's third.
  EXPECT_EQ(matmul_flops(selective), matmul_flops(none));
  EXPECT_DOUBLE_EQ(matmul_flops(full), 1.25 * matmul_flops(none));
  EXPECT_DOUBLE_EQ(matmul_flops(half), 1.125 * matmul_flops(none));
}

TEST(Recompute, KeepsOnlyARanksPartOfEachInputUnderSequenceParallelism) {
  const auto kept = [](bool sequence_parallel) {
    const Strategy strategy{.mesh = {.tp = 4},
                            .sequence_parallel = sequence_parallel,
                            .micro_batches = 16,
                            .schedule = ScheduleKind::gpipe,
                            .recompute = Recompute::full};
    return plan_memory(program_of("llama", deep, strategy), {})
        .fullest.at(static_cast<std::size_t>(Content::activations));
  };
  EXPECT_LT(kept(true), 0.5 * kept(false));
}

constexpr Sizes wordy{
    .layers = 2, .heads = 2, .kv_heads = 2, .head_dim = 32, .mlp = 4000, .vocab = 8001};
constexpr Bytes table_bytes = Bytes{8001} * 64 * 4;

// The most bytes of whole weights that are on the device at once.
Bytes resident_weights(const Strategy& strategy) {
  const Program program = program_of("llama", wordy, strategy);
  std::map<BufferId, Bytes> present;
  Bytes most = 0;
  for (const Instruction& instruction : program.ranks[0]) {
    for (const BufferId buffer : buffers_of(program.graph, instruction)) {
      const ValueInfo& value = program.graph.values[buffer.value];
      if (value.parameter < 0 || value.layout.flat > 1 || value.lifetime == Lifetime::sum) continue;
      const bool stays = instruction.opcode != Opcode::free;
      present[buffer] = stays ? buffer_bytes(value.type, value.layout, program.mesh, {}) : 0;
    }
    Bytes now = 0;
    for (const auto& [buffer, bytes] : present) now += bytes;
    most = std::max(most, now);
  }
  return most;
}

TEST(Scratch, HasKeysAndValuesGradientsForEachQueryHeadUnlessThreadsSplitTheKvHeadsEvenly) {
  constexpr std::int64_t rows = 32;
  constexpr std::int64_t seq = 64;
  const auto scratch = [](int kv_heads, int threads) {
    const Sizes sizes{
        .layers = 1, .heads = 14, .kv_heads = kv_heads, .head_dim = 64, .mlp = 8, .vocab = 11};
    const Graph model = build_model(config_of("llama", sizes), {.batch = rows, .seq = seq});
    return cpu_scratch(compile(model, {}, {}), {}, threads, {.has_tuned_kernels = true});
  };
  constexpr Bytes gradients = 2 * rows * seq * 14 * 64 * sizeof(float);
  EXPECT_GT(scratch(2, 3), gradients);
  EXPECT_LT(scratch(2, 1), gradients);
  EXPECT_LT(scratch(2, 2), gradients);
  EXPECT_LT(scratch(14, 3), gradients);
}

// Of 28 heads at tp 7, rank 1 has three readers of one KV head and one of the next. Rank 3 has two
// of each.
TEST(Scratch, HasKeysAndValuesGradientsForEachQueryHeadWhereARanksKvHeadsHaveUnequalReaders) {
  constexpr std::int64_t rows = 64;
  constexpr std::int64_t seq = 64;
  const Sizes sizes{.layers = 1, .heads = 28, .kv_heads = 4, .head_dim = 64, .mlp = 8, .vocab = 11};
  const Graph model = build_model(config_of("llama", sizes), {.batch = rows, .seq = seq});
  const Program program = compile(model, {}, {.mesh = {.tp = 7}});

  constexpr Bytes gradients = 2 * rows * seq * 4 * 64 * sizeof(float);
  EXPECT_GT(cpu_scratch(program, {.tp = 1}, 1, {.has_tuned_kernels = true}), gradients);
  EXPECT_LT(cpu_scratch(program, {.tp = 3}, 1, {.has_tuned_kernels = true}), gradients);
}

// One tile is in use, and the next is on its way. Both may come with a few small weights.
TEST(Tiles, AreResidentTwoAtATime) {
  for (Strategy strategy :
       {Strategy{.mesh = {.dp = 4}, .zero = 3}, Strategy{.offload = Offload::weights}}) {
    EXPECT_GT(resident_weights(strategy), table_bytes);
    strategy.tiles = 13;
    EXPECT_LT(resident_weights(strategy), 2.5 * table_bytes / 13);
  }
}

TEST(Tiles, HoldOneTileOfLogits) {
  const auto largest_activation = [](int tiles) {
    const Program program =
        program_of("llama", {.vocab = 8001}, {.mesh = {.tp = 2}, .tiles = tiles});
    return plan_memory(program, {}).fullest.at(static_cast<std::size_t>(Content::activations));
  };
  constexpr Bytes logits = test_rows * test_seq * 4001 * 4;
  EXPECT_GT(largest_activation(1), logits);
  EXPECT_LT(largest_activation(10), largest_activation(1) - (0.8 * logits));
}

TEST(Offload, EachDepthLowersThePeak) {
  Bytes before = peak({.micro_batches = 2});
  for (const Offload depth :
       {Offload::optimizer, Offload::gradients, Offload::weights, Offload::activations}) {
    const Bytes now = peak({.micro_batches = 2, .offload = depth});
    EXPECT_LT(now, 0.75 * before);
    before = now;
  }
}

TEST(Offload, ComputesWhileItFetches) {
  const Program program = program_of("llama", deep, {.offload = Offload::activations});
  const Instructions& code = program.ranks[0];
  int fetches = 0;
  int hidden = 0;
  for (auto fetch = code.begin(); fetch != code.end(); ++fetch) {
    if (fetch->opcode != Opcode::fetch) continue;
    const auto settle = std::find(fetch, code.end(),
                                  Instruction{Opcode::settle, fetch->subject, fetch->micro_batch});
    fetches += 1;
    hidden += std::ranges::count(fetch, settle, Opcode::compute, &Instruction::opcode) > 0 ? 1 : 0;
  }
  EXPECT_GT(fetches, 200);
  EXPECT_GE(hidden, fetches - 2);  // nothing runs before the first
}

TEST(Offload, SurvivesTheTextForm) {
  const Program program =
      program_of("gpt2", {}, {.mesh = {.tp = 2}, .tiles = 3, .offload = Offload::activations});
  EXPECT_TRUE(parse_program(to_text(program)) == program);
}

}  // namespace
}  // namespace plait
