#include "train/placement.h"

#include <gtest/gtest.h>

#include "support/messages.h"

namespace plait {
namespace {

Job resolved(Job job, std::optional<int> launched = std::nullopt) {
  resolve_device_count(job, launched);
  resolve_plain_layout(job);
  return job;
}

TEST(Placement, ReplicasTakeTheDevicesThatRemain) {
  EXPECT_EQ(resolved({}).devices, 1);
  EXPECT_EQ(resolved({.devices = 12, .tp = 2, .pp = 2}).dp, 3);
  EXPECT_EQ(resolved({.dp = 3, .cp = 2, .pp = 5}).devices, 30);
  EXPECT_EQ(resolved({.tp = 2}, 6).dp, 3);
}

TEST(Placement, AMismatchNamesLayoutsThatWork) {
  const std::string message = message_of<InputError>([] { resolved({.devices = 6, .tp = 4}); });
  EXPECT_TRUE(mentions(message, "use --dp 2 --tp 3,"));
  EXPECT_TRUE(mentions(message, "--devices 8"));

  EXPECT_TRUE(
      mentions(message_of<InputError>([] { resolved({.devices = 4, .dp = 3}); }), "use --dp 4,"));
  EXPECT_TRUE(mentions(message_of<InputError>([] { resolved({.devices = 4}, 2); }),
                       "launcher started 2 ranks"));
  EXPECT_TRUE(
      mentions(message_of<InputError>([] { resolved({.tp = 32768, .cp = 32768}); }), "more than"));
}

TEST(Placement, AFlagThatAnotherTurnsOffIsRefused) {
  const auto refusal = [](Job job) {
    return message_of<InputError>([&] { check_memory_settings(job); });
  };
  EXPECT_TRUE(mentions(refusal({.zero = 0, .shard_group = 2}), "--zero is 0"));
  EXPECT_TRUE(mentions(refusal({.recompute = Recompute::selective, .recompute_layers = 1}),
                       "use it with --recompute full"));
}

TEST(Placement, GpusThatAreFoundAreUsedUnlessTheReplicasAreGiven) {
  const auto devices = [](Job job) {
    resolve_device_count(job, std::nullopt, 8);
    return job.devices;
  };
  EXPECT_EQ(devices({}), 8);
  EXPECT_EQ(devices({.tp = 3}), 6);
  EXPECT_EQ(devices({.dp = 2}), 2);
}

TEST(Placement, MicroBatchesAreCappedAndFillAPipeline) {
  const auto rows = [](std::int64_t batch, std::int64_t seq, std::int64_t dp, std::int64_t pp) {
    return default_micro_batch(
        {.batch = batch, .seq = seq, .device = DeviceKind::cpu, .dp = dp, .pp = pp});
  };
  EXPECT_EQ(rows(7, 256, 2, 1), 4);
  EXPECT_EQ(rows(64, 256, 2, 1), 8);
  EXPECT_EQ(rows(64, 5000, 2, 1), 1);
  EXPECT_EQ(rows(32, 16, 2, 2), 2);

  EXPECT_EQ(strategy_of(resolved({.micro_batch = 2, .dp = 3}), 13).micro_batches, 3);
}

}  // namespace
}  // namespace plait
