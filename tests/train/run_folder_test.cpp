#include "train/run_folder.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "io/scratch.h"
#include "support/messages.h"

namespace plait {
namespace {

class RunFolderTest : public ScratchTest {};

TEST_F(RunFolderTest, ANewFolderThatAnotherRunHasUsedMeanwhileIsRefused) {
  RunFolder late(folder / "run");
  RunFolder(folder / "run").claim({{"--seed", "1"}});

  const Identity own = {{"--seed", "2"}};
  EXPECT_TRUE(mentions(message_of<InputError>([&] { late.require_same_job(own); }), "meanwhile"));
  EXPECT_TRUE(mentions(message_of<InputError>([&] { late.claim(own); }), "meanwhile"));
}

}  // namespace
}  // namespace plait
