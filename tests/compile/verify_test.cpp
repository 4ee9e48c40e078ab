// The verifier must reject programs that are broken on purpose.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile/passes.h"
#include "compile/programs.h"
#include "graph/op.h"
#include "support/messages.h"

namespace plait {
namespace {

class Broken : public testing::Test {
 protected:
  // The first instruction of rank 0 from `from` on that does this with such a node.
  Instructions::iterator find(Opcode opcode, const Op& op, std::ptrdiff_t from = 0) {
    const auto found = std::find_if(code.begin() + from, code.end(), [&](const Instruction& i) {
      return i.opcode == opcode && program.graph.nodes[i.subject].op == &op;
    });
    if (found == code.end()) fail("the program has no {}", op.name);
    return found;
  }

  // Moves the `free` of a node's first input to just before `place`.
  void free_early(const Instruction user, Instructions::iterator place) {
    const BufferId buffer = buffers_of(program.graph, user)[0];
    const auto free =
        std::ranges::find(code, Instruction{Opcode::free, buffer.value, buffer.micro_batch});
    std::rotate(place, free, free + 1);
  }

  std::string verdict() {
    return message_of<RunError>([&] { verify(program); });
  }

  Program program =
      program_of("gpt2", {}, {.mesh = {.pp = 2, .dp = 2, .tp = 2}, .micro_batches = 3});
  Instructions& code = program.ranks[0];
};

class BrokenOffload : public testing::Test {
 protected:
  // The first instruction that does this to a value of this lifetime.
  Instructions::iterator find(Opcode opcode, Lifetime lifetime) {
    const auto found = std::ranges::find_if(code, [&](const Instruction& i) {
      return i.opcode == opcode && program.graph.values[i.subject].lifetime == lifetime;
    });
    if (found == code.end()) fail("the program moves no such value");
    return found;
  }

  // Removes an instruction, and the `settle` that goes with it.
  std::string verdict_without(Instructions::iterator move, bool keep_start = false) {
    code.erase(
        std::find(move, code.end(), Instruction{Opcode::settle, move->subject, move->micro_batch}));
    if (!keep_start) code.erase(move);
    return message_of<RunError>([&] { verify(program); });
  }

  Program program = program_of("gpt2", {}, {.offload = Offload::activations});
  Instructions& code = program.ranks[0];
};

TEST_F(BrokenOffload, ByAMissingFetch) {
  EXPECT_TRUE(mentions(verdict_without(find(Opcode::fetch, Lifetime::run)), "after it is freed"));
}

TEST_F(BrokenOffload, ByAFetchThatIsNotWaitedFor) {
  EXPECT_TRUE(
      mentions(verdict_without(find(Opcode::fetch, Lifetime::run), true), "before its wait"));
}

TEST_F(BrokenOffload, ByAStashThatIsNotWaitedFor) {
  EXPECT_TRUE(
      mentions(verdict_without(find(Opcode::stash, Lifetime::micro_batch), true), "in flight"));
}

TEST_F(BrokenOffload, ByALostActivation) {
  EXPECT_TRUE(
      mentions(verdict_without(find(Opcode::stash, Lifetime::micro_batch)), "was not stashed"));
}

TEST_F(BrokenOffload, ByALostGradient) {
  EXPECT_TRUE(mentions(verdict_without(find(Opcode::stash, Lifetime::sum)), "was not stashed"));
}

TEST_F(Broken, NotAtAll) { EXPECT_EQ(verdict(), "(nothing was thrown)"); }

TEST_F(Broken, BySwappingTwoSends) {
  const auto first = find(Opcode::start, op::send);
  std::iter_swap(first, find(Opcode::start, op::send, first + 1 - code.begin()));
  EXPECT_TRUE(mentions(verdict(), "deadlock"));
}

// This would run on a transport that buffers its sends.
TEST_F(Broken, ByBothRanksSendingFirst) {
  const auto receive = find(Opcode::start, op::receive);
  std::iter_swap(receive, find(Opcode::start, op::send, receive - code.begin()));
  EXPECT_TRUE(mentions(verdict(), "deadlock"));
}

TEST_F(Broken, ByAMissingWait) {
  code.erase(find(Opcode::wait, op::receive));
  EXPECT_TRUE(mentions(verdict(), "before its wait"));
}

TEST_F(Broken, ByAMissingWaitForAReduction) {
  code.erase(find(Opcode::wait, op::all_reduce));
  EXPECT_TRUE(mentions(verdict(), "before its wait"));
}

TEST_F(Broken, ByAFreeBeforeTheLastUse) {
  const auto matmul = find(Opcode::compute, op::matmul);
  free_early(*matmul, matmul + 1);
  EXPECT_TRUE(mentions(verdict(), "after it is freed"));
}

TEST_F(Broken, ByAFreeDuringASend) {
  const auto send = find(Opcode::start, op::send);
  free_early(*send, send + 1);
  EXPECT_TRUE(mentions(verdict(), "frees a buffer that is in flight"));
}

TEST_F(Broken, ByALeak) {
  code.erase(std::ranges::find(code, Opcode::free, &Instruction::opcode));
  EXPECT_TRUE(mentions(verdict(), "never frees"));
}

TEST_F(Broken, ByReadingBeforeWriting) {
  const auto attention = find(Opcode::compute, op::attention);
  std::rotate(code.begin(), attention, attention + 1);
  EXPECT_TRUE(mentions(verdict(), "not written yet"));
}

TEST_F(Broken, ByOverwritingWhatTheBackwardPassReads) {
  const Node& matmul = program.graph.nodes[find(Opcode::compute, op::matmul)->subject];
  program.graph.values[matmul.outputs[0]].overwrites = matmul.inputs[0];
  std::erase_if(code, [](const Instruction& i) { return i.opcode == Opcode::free; });
  EXPECT_TRUE(mentions(verdict(), "is overwritten"));
}

TEST_F(Broken, ByAMissingUpdate) {
  code.erase(find(Opcode::compute, op::adamw));
  EXPECT_TRUE(mentions(verdict(), "(adamw) 0 times instead of 1"));
}

TEST_F(Broken, ByASecondUpdate) {
  const auto update = find(Opcode::compute, op::adamw);
  code.insert(update, Instruction(*update));
  EXPECT_TRUE(mentions(verdict(), "twice"));
}

TEST_F(Broken, ByUpdatingFromAnUnreducedGradient) {
  ValueId& gradient = program.graph.nodes[find(Opcode::compute, op::adamw)->subject].inputs[0];
  gradient = program.graph.values[gradient].overwrites;
  EXPECT_TRUE(mentions(verdict(), "not reduced"));
}

}  // namespace
}  // namespace plait
