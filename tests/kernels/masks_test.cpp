#include <gtest/gtest.h>

#include <cmath>

#include "kernels/attention_mask.h"
#include "kernels/dropout.h"
#include "kernels/reference.h"

namespace plait::harness {
namespace {

// How many standard deviations the count of true `event`s is from that of independent trials.
template <typename Event>
double surprise(double probability, Event event) {
  constexpr std::uint32_t trials = 1U << 16U;
  double count = 0;
  for (std::uint32_t i = 0; i < trials; ++i) count += event(i) ? 1 : 0;
  return std::abs(count - (trials * probability)) /
         std::sqrt(trials * probability * (1 - probability));
}

TEST(DropoutMask, DropsIndependentlyAtTheRate) {
  for (const double rate : {0.1, 0.5}) {
    const auto dropped = [dropout = Dropout(rate)](std::uint64_t key, std::uint32_t index) {
      return dropout.factor(key, index) == 0;
    };
    const std::uint64_t key = row_key(7, 11);
    EXPECT_LT(surprise(rate, [&](auto i) { return dropped(key, i); }), 4);
    EXPECT_LT(surprise(rate, [&](auto i) { return dropped(query_key(key, 0, i), 0); }), 4);

    for (const std::uint32_t lag : {1, 2, 3, 8, 64, 768, 1024, 4096, 65'536}) {
      const auto both = [&](auto i) { return dropped(key, i) && dropped(key, i + lag); };
      EXPECT_LT(surprise(rate * rate, both), 4) << "lag " << lag;
    }
    for (const std::uint64_t other : {row_key(8, 11), row_key(7, 12), row_key(11, 7)}) {
      const auto both = [&](auto i) { return dropped(key, i) && dropped(other, i); };
      EXPECT_LT(surprise(rate * rate, both), 4);
    }
  }
}

TEST(DropoutMask, KeepsAllAtRateZeroAndNoneAtOne) {
  for (std::uint32_t i = 0; i < 1000; ++i) {
    ASSERT_EQ(Dropout(0).factor(row_key(1, 2), i), 1);
    ASSERT_EQ(Dropout(1).factor(row_key(1, 2), i), 0);
  }
}

TEST(DropoutMask, IgnoresPadding) {
  Maker make(DType::fp32);
  const auto device = open_test_device();
  const Array padded = make.random({2, 9, 5});
  Array bare = share_of(padded, 1, {{0, 4}});
  bare.dims[1] = 4;

  const Array noise = make.noise(2);
  const auto drop = [&](const Array& x) {
    return run(*device,
               {"dropout", {{"rate", 0.5}, {"salt", 3}}, {x, noise}, {make.result(x.dims)}});
  };
  EXPECT_EQ(share_of(drop(padded)[0], 1, {{0, 4}}).floats(), drop(bare)[0].floats());
}

TEST(AttentionMask, GivesTheVisibleKeys) {
  EXPECT_EQ(visible_keys(7, {3, 12}, false, 0), (Range{3, 12}));
  EXPECT_EQ(visible_keys(7, {3, 12}, true, 0), (Range{3, 8}));
  EXPECT_EQ(visible_keys(7, {3, 12}, true, 2), (Range{6, 8}));
  EXPECT_EQ(visible_keys(7, {3, 12}, true, 50), (Range{3, 8}));
  EXPECT_TRUE(visible_keys(1, {3, 12}, true, 0).empty());
}

TEST(AttentionMask, BucketsAreThoseOfT5) {
  constexpr std::int64_t reach = 1100;
  for (const bool causal : {false, true}) {
    for (const auto& [buckets, max_distance] :
         {std::pair{32, 128}, {64, 256}, {8, 20}, {320, 800}}) {
      const std::vector<std::int64_t> expected =
          reference_buckets(reach, causal, buckets, max_distance);
      for (std::int64_t offset = -reach; offset <= reach; ++offset) {
        ASSERT_EQ(relative_bucket(offset, causal, buckets, max_distance), expected[offset + reach])
            << "offset " << offset << " with " << buckets << " buckets";
      }
    }
  }
}

}  // namespace
}  // namespace plait::harness
