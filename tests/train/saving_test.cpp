#include "train/saving.h"

#include <gtest/gtest.h>

#include "io/scratch.h"

namespace plait {
namespace {

TEST(Saving, ByDefaultEveryTenMinutesAndAtTheEnd) {
  const Job job = {.steps = 9};
  EXPECT_FALSE(save_is_due(job, 3, Seconds(599)));
  EXPECT_TRUE(save_is_due(job, 3, Seconds(600)));
  EXPECT_TRUE(save_is_due(job, 9, Seconds(0)));
}

TEST(Saving, AnIntervalReplacesTheClock) {
  const Job job = {.steps = 9, .save_every = 4};
  EXPECT_FALSE(save_is_due(job, 3, Seconds(6000)));
  EXPECT_TRUE(save_is_due(job, 8, Seconds(0)));
  EXPECT_FALSE(save_is_due({.steps = 9, .no_save = true}, 9, Seconds(6000)));
}

TEST(Saving, SpaceCoversTheMomentBeforeAPrune) {
  EXPECT_EQ(most_new_checkpoints({.steps = 9, .save_every = 4}, 0, 0), 3);
  EXPECT_EQ(most_new_checkpoints({.steps = 9, .save_every = 4}, 4, 1), 2);
  EXPECT_EQ(most_new_checkpoints({.steps = 9, .save_every = 1, .keep = 2}, 0, 0), 3);
  EXPECT_EQ(most_new_checkpoints({.steps = 9, .save_every = 1, .keep = 2}, 5, 5), 1);
  EXPECT_EQ(most_new_checkpoints({.steps = 9}, 0, 0), 3);
  EXPECT_EQ(most_new_checkpoints({.steps = 1, .keep = 2}, 0, 0), 1);
  EXPECT_EQ(most_new_checkpoints({.steps = 9, .no_save = true}, 0, 0), 0);
}

class RetentionTest : public ScratchTest {};

TEST_F(RetentionTest, PrunesOnceTheCheckpointOfAStopHasProvedSound) {
  for (const char* name : {"step-1", "step-2"}) {
    make_folder(folder / name);
    write_text(folder / name / "manifest.json", "");
  }
  Retention retention(folder, 1);
  EXPECT_EQ(names_in(folder).size(), 2);
  retention.after_good_step();
  EXPECT_EQ(names_in(folder), Names{"step-2"});
}

}  // namespace
}  // namespace plait
