#include "train/launch_gpus.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "support/messages.h"

namespace plait {
namespace {

TEST(Gpus, AreSharedOnlyIfTheVariableIsOne) {
  const auto with = [](const char* setting) {
    setenv("PLAIT_SHARE_GPUS", setting, /*replace=*/1);
    return may_share_gpus();
  };
  EXPECT_TRUE(with("1"));
  EXPECT_FALSE(with("0"));
  EXPECT_EQ(message_of<InputError>([&] { with("yes"); }), "PLAIT_SHARE_GPUS is 'yes'; use 0 or 1");
  EXPECT_FALSE(with(""));
}

}  // namespace
}  // namespace plait
