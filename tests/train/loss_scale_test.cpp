#include "train/loss_scale.h"

#include <gtest/gtest.h>

namespace plait {
namespace {

LossScale after_updates(LossScale scale, int count) {
  for (int update = 0; update < count; ++update) scale = scale.after_update();
  return scale;
}

TEST(LossScale, DoublesAfterEvery2000Updates) {
  EXPECT_EQ(after_updates({}, 1999).value, 65536);
  EXPECT_EQ(after_updates({}, 2000).value, 131072);
  EXPECT_EQ(after_updates({}, 4000).value, 262144);
}

TEST(LossScale, AnOverflowHalvesItAndRestartsTheCount) {
  const LossScale scale = after_updates({}, 1999).after_overflow();
  EXPECT_EQ(after_updates(scale, 1999).value, 32768);
  EXPECT_EQ(after_updates(scale, 2000).value, 65536);
}

}  // namespace
}  // namespace plait
