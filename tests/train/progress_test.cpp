#include "train/progress.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

namespace plait {
namespace {

std::string shown(std::optional<int> width, std::int64_t steps, std::int64_t taken, Seconds time) {
  std::ostringstream stream;
  Progress progress(stream, width, steps);
  for (std::int64_t step = 1; step <= taken; ++step) {
    progress.update({.step = step,
                     .loss = 3.25,
                     .tokens = 5000,
                     .time = step == 1 ? time * 10 : time,
                     .peak_bytes = {1 << 20, 3 << 29}});
  }
  progress.end_line();
  return stream.str();
}

TEST(Progress, TheForecastForgetsASlowFirstStep) {
  EXPECT_EQ(shown(std::nullopt, 101, 2, Seconds(4)),
            "step 1/101  loss 3.2500  125 tokens/s  1.5 GiB  1h 06m left\n"
            "step 2/101  loss 3.2500  1,250 tokens/s  1.5 GiB  6m 36s left\n");
}

TEST(Progress, QuickStepsDoNotFloodALog) {
  const std::string log = shown(std::nullopt, 300, 300, Seconds(0.01));
  EXPECT_EQ(std::ranges::count(log, '\n'), 3);
  EXPECT_NE(log.find("step 300/300"), std::string::npos);
}

TEST(Progress, TheBarNeverWraps) {
  EXPECT_EQ(shown(68, 2, 1, Seconds(1)),
            "\r[=====     ] step 1/2  loss 3.2500  500 tokens/s  1.5 GiB  10s left\033[K\n");
  EXPECT_EQ(shown(20, 2, 1, Seconds(1)), "\rstep 1/2  loss 3.25\033[K\n");
}

}  // namespace
}  // namespace plait
