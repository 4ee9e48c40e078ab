#include "train/rate.h"

#include <gtest/gtest.h>

namespace plait {
namespace {

TEST(Rate, WarmUpStartsAtZeroAndReachesThePeak) {
  for (const auto schedule : {RateSchedule::constant, RateSchedule::linear, RateSchedule::cosine}) {
    EXPECT_EQ(rate_fraction(schedule, 0, 4, 10), 0);
    EXPECT_EQ(rate_fraction(schedule, 3, 4, 10), 0.75);
    EXPECT_EQ(rate_fraction(schedule, 4, 4, 10), 1);
    EXPECT_EQ(rate_fraction(schedule, 0, 0, 1), 1);
  }
}

TEST(Rate, DecayWouldReachZeroOneStepAfterTheLast) {
  EXPECT_EQ(rate_fraction(RateSchedule::constant, 9, 4, 10), 1);
  EXPECT_DOUBLE_EQ(rate_fraction(RateSchedule::linear, 9, 4, 10), 1.0 / 6);
  EXPECT_DOUBLE_EQ(rate_fraction(RateSchedule::cosine, 6, 4, 10), 0.75);
  EXPECT_DOUBLE_EQ(rate_fraction(RateSchedule::cosine, 7, 4, 10), 0.5);
}

}  // namespace
}  // namespace plait
