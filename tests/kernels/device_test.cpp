#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "kernels/cases.h"

namespace plait::harness {
namespace {

TEST(Device, CopiesWithPitchesAcrossStreams) {
  const auto device = open_test_device();
  const Memory from = device->allocate(8);
  const Memory to = device->allocate(8);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(to.get()) % 256, 0);

  device->upload(from.get(), reinterpret_cast<const std::byte*>("abcdefgh"), 8);
  device->fill(to.get(), 8, std::byte{'.'});

  const auto side = device->side_stream();
  side->wait(device->record());
  side->copy({.to = to.get(),
              .to_pitch = 3,
              .from = from.get() + 1,
              .from_pitch = 4,
              .width = 2,
              .rows = 2});
  side->copy({.to = to.get() + 7, .from = from.get(), .width = 1});
  device->wait(side->record());

  std::string result(8, ' ');
  device->download(reinterpret_cast<std::byte*>(result.data()), to.get(), 8);
  EXPECT_EQ(result, "bc.fg..a");
}

// On a GPU, the later rounds are replayed as a graph.
TEST(Device, RepeatedCallsReadWhatTheirMemoryHoldsNow) {
  const auto device = open_test_device();
  Maker make(DType::bf16);
  const Dims dims{70, 64};
  const Case test{"sum", {}, {make.random(dims)}, {make.result_f32({64}), make.result(dims)}};
  const Attributes doubling{{"factor", 2.0}};

  const auto rounds = [&](Device& on) {
    return run(on, test, [&](std::string_view, const Call& call) {
      const auto& [x, sums, scaled] = std::tie(call.inputs[0], call.outputs[0], call.outputs[1]);
      on.run("copy", {call.attributes, {x}, {scaled}});
      Tensor total = sums;
      for (int round = 0; round < 7; ++round) {
        on.synchronize();
        on.run("scale", {doubling, {scaled}, {scaled}});
        on.run("sum", {call.attributes, {scaled}, {total}});
        total.accumulate = true;
      }
    });
  };
  testing::internal::CaptureStderr();
  expect_close(test, rounds(*device), rounds(*open_reference_device()));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Device, HostMemoryCountsOnlyOnceTouched) {
  const auto device = open_device({});
  const Bytes before = device->peak_bytes();
  const Bytes size = before + (Bytes{64} << 20);

  const Memory memory = device->allocate(size);
  EXPECT_LT(device->peak_bytes(), size);
  device->fill(memory.get(), size, std::byte{1});
  EXPECT_GT(device->peak_bytes(), size);
}

TEST(Device, ReportsWhatItCannotDo) {
  const auto device = open_test_device();
  EXPECT_THROW(device->allocate(Bytes{1} << 60), RunError);
  EXPECT_THROW(device->run("convolve", {.attributes = {}}), RunError);
  EXPECT_THROW(open_device({.threads = 0}), InputError);
  EXPECT_THROW(open_device({.kind = DeviceKind::cuda, .index = cuda_device_count()}), InputError);

  Maker make(DType::fp32);
  const Case misfit{"add", {}, {make.random({3}), make.random({2})}, {make.result({3})}};
  EXPECT_THROW(run(*open_reference_device(), misfit), RunError);
}

TEST(Device, RanksWithDifferentThreadsRunSideBySide) {
  std::array<std::jthread, 3> ranks;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    ranks[rank] = std::jthread([rank] {
      Maker make(DType::fp32);
      const auto device = open_test_device(/*threads=*/rank + 1);
      for (const Case& test : layer_cases(make)) expect_matches_plain(*device, test);
    });
  }
}

}  // namespace
}  // namespace plait::harness
