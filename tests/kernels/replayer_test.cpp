// When calls are held back, run, captured and replayed. A letter in the log stands for each call
// that is run, and a digit for each replay.
#include "kernels/cuda/replayer.h"

#include <gmock/gmock.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace plait::fused {
namespace {

class Replays : public testing::Test {
 protected:
  bool run(std::span<const HeldCall> calls) {
    for (const HeldCall& call : calls) log += call.op[0];
    return is_steady;
  }

  Work capture(const Work& work) {
    if (!can_capture) fail("out of memory");
    log += '(';
    work();
    log += ')';
    return [this, name = ++graphs] { log += name; };
  }

  // Returns what has happened since the last step.
  std::string step() {
    replayer.hold("matmul", {attributes, {x}, {x}});
    replayer.hold("scale", {attributes, {x}, {x}});
    replayer.flush();
    return std::exchange(log, {});
  }

  void settle() {
    for (int turn = 0; turn < 3; ++turn) step();
  }

  std::array<std::byte, 16> memory{};
  Tensor x{.data = memory.data(), .dims = {{.size = 2, .whole = 4, .ranges = {{0, 2}}}}};
  Attributes attributes{{"factor", 0.5}};

  bool is_steady = true;
  bool can_capture = true;
  char graphs = '0';
  std::string log;
  std::vector<std::string> warnings;
  Replayer replayer{std::bind_front(&Replays::run, this), std::bind_front(&Replays::capture, this),
                    [this](const std::string& words) { warnings.push_back(words); }};
};

TEST_F(Replays, BeginWithTheThirdRun) {
  for (const std::string expected : {"ms", "ms", "(ms)1", "1", "1"}) EXPECT_EQ(step(), expected);
}

TEST_F(Replays, NeedTheVerySameCalls) {
  const Tensor usual = x;
  const std::vector<Work> changes{
      [&] { x.data += 4; },
      [&] { x.dtype = DType::bf16; },
      [&] { x.accumulate = true; },
      [&] { x.dims[0].whole = 3; },
      [&] { x.dims[0].ranges = {{2, 4}}; },
      [&] { x.dims.push_back({.size = 1, .whole = 1, .ranges = {{0, 1}}}); },
      [&] { attributes = {{"factor", 0.25}}; },
  };
  settle();
  for (const Work& change : changes) {
    EXPECT_EQ(step(), "1");
    change();
    EXPECT_EQ(step(), "ms");
    x = usual;
  }
}

TEST_F(Replays, LeaveOutKernelsThatAreInDoubt) {
  is_steady = false;
  settle();
  EXPECT_EQ(step(), "ms");
}

TEST_F(Replays, EndWithOneWarningIfACaptureFails) {
  can_capture = false;
  for (int turn = 0; turn < 5; ++turn) EXPECT_EQ(step(), "ms");
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("out of memory")));
}

TEST_F(Replays, FeedAnIdleGpuSoonAndKeepAnAddWithItsNorm) {
  const auto calls_until_run = [&](std::string_view op) {
    log.clear();
    while (log.empty()) replayer.hold(op, {attributes, {x}, {x}});
    x.data += 1;
    return log.size();
  };
  EXPECT_EQ(calls_until_run("scale"), 8);
  EXPECT_EQ(calls_until_run("scale"), 16);
  replayer.note_idle();
  EXPECT_EQ(calls_until_run("add"), 9);
}

}  // namespace
}  // namespace plait::fused
