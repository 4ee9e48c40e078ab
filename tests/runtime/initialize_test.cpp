#include "runtime/initialize.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <vector>

#include "base/random.h"

namespace plait {
namespace {

Parameter normal_weight() {
  Parameter parameter{.name = "weight"};
  parameter.initializer.mean = 3;
  parameter.initializer.deviation = 2;
  return parameter;
}

TEST(Initialize, IsBoxAndMullersTransform) {
  std::vector<float> values(100'003);
  initialize(normal_weight(), 7, 11, values);

  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t word = random_word(random_word(7, hash_text("weight")), 11 + i);
    const double radius = (static_cast<float>(word >> 32U) + 0.5F) * 0x1p-32F;
    const double turn = static_cast<double>(word & 0xFFFFFFFFU) * 0x1p-32;
    const double normal = std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi * turn);
    ASSERT_NEAR(values[i], 3 + (2 * normal), 5e-6) << "element " << i;
  }
}

TEST(Initialize, DoesNotDependOnWhereAShareBegins) {
  std::vector<float> whole(200);
  std::vector<float> share(101);
  initialize(normal_weight(), 7, 0, whole);
  initialize(normal_weight(), 7, 99, share);
  EXPECT_EQ(share, std::vector(whole.begin() + 99, whole.end()));
}

}  // namespace
}  // namespace plait
