#include "train/snapshot.h"

#include <gtest/gtest.h>

#include <vector>

namespace plait {
namespace {

const Parameter parameter = {.name = "w", .stored_shape = {100}};

std::vector<float> values_of(const Slice& slice) {
  return {slice.values.begin(), slice.values.end()};
}

TEST(Snapshot, BorrowsWhatLastsAndNeedsNoRoomForIt) {
  std::vector<float> state = {1, 2, 3};
  Snapshot snapshot(0);
  EXPECT_FALSE(snapshot.keep({.parameter = parameter, .values = state}));
  EXPECT_FALSE(snapshot.borrows());

  EXPECT_TRUE(snapshot.keep({.parameter = parameter, .values = state, .lasts = true}));
  EXPECT_TRUE(snapshot.borrows());
  EXPECT_EQ(snapshot.slices().at(0).values.data(), state.data());
}

TEST(Snapshot, CopiesWhatPassesAsFarAsTheRoomGoesAndUsesItAgain) {
  Snapshot snapshot(7 * sizeof(float));
  for (const float round : {10.0F, 20.0F}) {
    snapshot.clear();
    std::vector<float> passing;
    for (const int begin : {0, 3, 6}) {
      passing.assign(3, round + begin);
      EXPECT_EQ(snapshot.keep({.parameter = parameter, .begin = begin, .values = passing}),
                begin < 6);
    }

    ASSERT_EQ(snapshot.slices().size(), 2);
    EXPECT_EQ(values_of(snapshot.slices()[0]), std::vector(3, round));
    EXPECT_EQ(values_of(snapshot.slices()[1]), std::vector(3, round + 3));
    EXPECT_EQ(snapshot.slices()[1].begin, 3);
    EXPECT_FALSE(snapshot.borrows());
  }
}

}  // namespace
}  // namespace plait
