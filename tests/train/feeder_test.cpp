#include "train/feeder.h"

#include "train/data/data_test.h"

namespace plait {
namespace {

using FeederTest = DataTest;

TEST_F(FeederTest, ReadingAheadGivesTheSameStepsInAnyOrder) {
  std::string rows;
  for (int token = 1; token <= 7; ++token) rows += text("{{\"input_ids\": [{0}, {0}]}}\n", token);
  const Dataset data(prepare(put("a.jsonl", rows)), {.batch = 2, .seq = 2});

  Feeder feeder(data, {}, /*reads_ahead=*/true);
  for (const std::int64_t step : {3, 4, 5, 5, 1, 2}) {
    EXPECT_EQ(feeder.take(step).micro_batches, data.step(step, {}).micro_batches) << step;
  }
}

}  // namespace
}  // namespace plait
