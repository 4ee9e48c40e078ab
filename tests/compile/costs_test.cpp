// What each strategy sends and holds, against the closed forms.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile/memory.h"
#include "compile/programs.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

constexpr Sizes sizes{
    .layers = 4, .heads = 4, .kv_heads = 2, .mlp = 24, .vocab = 40, .tied = false};
constexpr Bytes activation = test_rows * test_seq * sizes.heads * sizes.head_dim * 4;

struct Traffic {
  int transfers = 0;
  Bytes bytes = 0;
};

// The transfers of one op on a pipeline rank, and the bytes that go into them, in one block or all.
Traffic traffic(const Program& program, const Op& op, int rank = 0, int block = -1) {
  Traffic total;
  for (const Instruction& instruction : program.ranks[rank]) {
    if (instruction.opcode != Opcode::start) continue;
    const Node& node = program.graph.nodes[instruction.subject];
    if (node.op != &op || (block >= 0 && node.block != block)) continue;

    ++total.transfers;
    for (const ValueId input : node.inputs) {
      const ValueInfo& value = program.graph.values[input];
      total.bytes += buffer_bytes(value.type, value.layout, program.mesh, {.pp = rank});
    }
  }
  return total;
}

Bytes weight_bytes(const Program& program) {
  Bytes bytes = 0;
  for (const Parameter& parameter : program.graph.parameters) bytes += 4 * parameter.count();
  return bytes;
}

TEST(Costs, OneDeviceSendsNothing) {
  const Program program = program_of("llama", sizes, {.micro_batches = 2});
  EXPECT_EQ(std::ranges::count(program.ranks[0], Opcode::start, &Instruction::opcode), 0);
}

TEST(Costs, DataParallelismReducesEachGradientOnceAStep) {
  const Program program = program_of("llama", sizes, {.mesh = {.dp = 3}, .micro_batches = 4});
  EXPECT_EQ(traffic(program, op::all_reduce).bytes, weight_bytes(program) + 8);  // loss and norm
}

TEST(Costs, BucketsStartDuringTheLastBackwardPass) {
  const Program program =
      program_of("llama", sizes, {.mesh = {.dp = 2}, .micro_batches = 2, .bucket_bytes = 8000});
  const Instructions& code = program.ranks[0];
  const auto last_backward =
      std::ranges::find(code.rbegin(), code.rend(), 1, &Instruction::micro_batch);
  const auto count_before_its_end = [&](Opcode opcode) {
    return std::ranges::count(last_backward, code.rend(), opcode, &Instruction::opcode);
  };

  const int buckets = traffic(program, op::all_reduce).transfers - 2;
  EXPECT_GE(buckets, weight_bytes(program) / 8000);
  EXPECT_LT(buckets, program.graph.parameters.size() / 2);
  EXPECT_GE(count_before_its_end(Opcode::start), buckets - 1);
  EXPECT_EQ(count_before_its_end(Opcode::wait), 0);
}

TEST(Costs, RanksThatAreTheirLinkMoveEachWeightBetweenItsKernels) {
  const Program program = program_of(
      "llama", sizes, {.mesh = {.dp = 2}, .zero = 1, .ranks_are_their_link = true}, DType::bf16);
  Instructions code = program.ranks[0];
  std::erase_if(code, [](const Instruction& each) { return each.opcode == Opcode::free; });
  const auto node_at = [&](std::size_t place) { return program.graph.nodes[code[place].subject]; };

  std::size_t gathers = 0;
  std::size_t scatters = 0;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].opcode != Opcode::start) continue;
    EXPECT_EQ(code[i + 1].opcode, Opcode::wait);
    const Node transfer = node_at(i);
    gathers += transfer.op == &op::all_gather && node_at(i - 1).outputs == transfer.inputs;
    scatters += transfer.op == &op::reduce_scatter && node_at(i + 2).inputs == transfer.outputs;
  }
  EXPECT_EQ(gathers, program.graph.parameters.size());
  EXPECT_EQ(scatters, program.graph.parameters.size());
}

TEST(Costs, ATensorParallelBlockHasTwoAllReducesEachWay) {
  for (const char* family : {"gpt2", "llama"}) {
    const Program program = program_of(family, sizes, {.mesh = {.tp = 2}});
    EXPECT_EQ(traffic(program, op::all_reduce, 0, 2).transfers, 4);
    EXPECT_EQ(traffic(program, op::all_reduce, 0, 2).bytes, 4 * activation);
    EXPECT_EQ(traffic(program, op::all_gather, 0, 2).transfers, 0);
  }
}

TEST(Costs, SequenceParallelismSplitsEachAllReduceInTwo) {
  const Program program =
      program_of("llama", sizes, {.mesh = {.tp = 2}, .sequence_parallel = true});
  EXPECT_EQ(traffic(program, op::all_reduce, 0, 2).transfers, 0);
  EXPECT_EQ(traffic(program, op::reduce_scatter, 0, 2).bytes, 4 * activation);
  EXPECT_EQ(traffic(program, op::all_gather, 0, 2).bytes, 4 * activation / 2);
}

// Keys and values make c - 1 passes forward and backward, and their gradients c.
TEST(Costs, TheRingMovesOnlyKeysAndValues) {
  constexpr int c = 3;
  const Program program = program_of("llama", sizes, {.mesh = {.cp = c}});
  const Bytes keys = activation * sizes.kv_heads / sizes.heads / c;
  EXPECT_EQ(traffic(program, op::shift, 0, 2).bytes, 2 * keys * (2 * (c - 1) + c));
  EXPECT_EQ(traffic(program, op::all_gather).transfers, 0);
}

TEST(Costs, APipelineSendsOneActivationEachWayAtEachCut) {
  const Program program = program_of("llama", sizes, {.mesh = {.pp = 3}, .micro_batches = 5});
  EXPECT_EQ(traffic(program, op::send, 0).bytes, 5 * activation);
  EXPECT_EQ(traffic(program, op::send, 1).bytes, 2 * 5 * activation);
  EXPECT_EQ(traffic(program, op::all_reduce, 0).bytes, 8);
}

TEST(Costs, ATiedWeightIsSummedOnceBetweenItsTwoStages) {
  Sizes tied = sizes;
  tied.tied = true;
  const Program program = program_of("llama", tied, {.mesh = {.pp = 3}, .micro_batches = 5});
  const Bytes table = Bytes{4} * sizes.vocab * sizes.heads * sizes.head_dim;
  EXPECT_EQ(traffic(program, op::all_reduce, 0).bytes, table + 8);
  EXPECT_EQ(traffic(program, op::all_reduce, 1).bytes, 8);
}

// The most bytes that are live at once, whatever their places.
Bytes peak_live_bytes(ScheduleKind kind, int micro_batches) {
  const Program program = program_of(
      "llama", sizes, {.mesh = {.pp = 3}, .micro_batches = micro_batches, .schedule = kind});
  MemoryPlan unused = plan_memory(program, {});
  const MemoryPlan plan = unused;
  Bytes live = 0;
  Bytes peak = 0;
  for (const Instruction& instruction : program.ranks[0]) {
    if (instruction.opcode == Opcode::free) {
      live -= plan.slots.at({instruction.subject, instruction.micro_batch}).front().size;
      continue;
    }
    for (const BufferId buffer : buffers_of(program.graph, instruction)) {
      if (const auto slot = unused.slots.extract(buffer)) live += slot.mapped().front().size;
    }
    peak = std::max(peak, live);
  }
  EXPECT_LE(plan.total, 1.15 * static_cast<double>(plan.state + peak));
  return peak;
}

TEST(Costs, OneFOneBHoldsNoMoreForMoreMicroBatches) {
  EXPECT_EQ(peak_live_bytes(ScheduleKind::one_f_one_b, 24),
            peak_live_bytes(ScheduleKind::one_f_one_b, 8));
  EXPECT_GT(peak_live_bytes(ScheduleKind::gpipe, 24), 2 * peak_live_bytes(ScheduleKind::gpipe, 8));
}

}  // namespace
}  // namespace plait
