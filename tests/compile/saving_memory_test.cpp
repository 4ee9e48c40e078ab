// What ZeRO and recomputation save, and what they pay.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile/memory.h"
#include "compile/placement.h"
#include "compile/programs.h"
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
    return std::ranges::find_if(code,
                                [&](const Instruction& instruction) {
                                  if (instruction.opcode != opcode) return false;
                                  const Node& node = program.graph.nodes[instruction.subject];
                                  return node.op == &op && node.phase == phase &&
                                         node.block == block;
                                }) -
           code.begin();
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

}  // namespace
}  // namespace plait
