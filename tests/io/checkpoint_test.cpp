#include "io/checkpoint.h"

#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "io/faults.h"
#include "io/scratch.h"

namespace plait {
namespace {

class CheckpointTest : public ScratchTest {
 protected:
  static Manifest manifest_at(std::int64_t step) {
    return {.step = step,
            .updates = step - 1,
            .loss_scale = 32768,
            .steps_at_scale = 2,
            .data = {.epoch = 1, .row = 8},
            .job = {{"batch", "8"}, {"data", "0123456789abcdef"}}};
  }

  static std::vector<float> values_at(std::int64_t step, std::string_view slot,
                                      const Parameter& parameter) {
    std::vector<float> values(parameter.count());
    std::iota(values.begin(), values.end(), slot == "weight" ? step : -0.25 * step);
    return values;
  }

  void save(std::int64_t step, std::int64_t keep) {
    CheckpointWriter writer(folder, manifest_at(step), parameters, slots);
    writer.begin();
    for (const std::string& slot : slots) {
      for (const Parameter& parameter : parameters) {
        writer.write(slot, parameter, 0, values_at(step, slot, parameter));
      }
    }
    writer.finish();
    writer.commit();
    prune_checkpoints(folder, keep);
  }

  void expect_whole(const Path& checkpoint) {
    const Manifest manifest = read_manifest(checkpoint);
    EXPECT_EQ(checkpoint.filename(), text("step-{}", manifest.step));
    EXPECT_EQ(manifest, manifest_at(manifest.step));

    verify_checkpoint(checkpoint);
    const CheckpointReader reader(checkpoint, parameters, slots);
    for (const std::string& slot : slots) {
      for (const Parameter& parameter : parameters) {
        std::vector<float> values(parameter.count());
        reader.read(slot, parameter, 0, values);
        EXPECT_EQ(values, values_at(manifest.step, slot, parameter));
      }
    }
  }

  // Has `disturbed_save` go wrong at its first system call, then at its second, and so on, until it
  // has no more and returns false.
  void expect_survival(const std::function<bool(int call)>& disturbed_save) {
    bool disturbed = true;
    int call = 0;
    for (; disturbed; ++call) {
      remove_tree(folder);
      save(9, 1);
      disturbed = disturbed_save(call);

      ASSERT_TRUE(last_checkpoint(folder)) << call;
      clear_checkpoint_leftovers(folder);
      for (const Path& checkpoint : list_folder(folder)) expect_whole(checkpoint);
    }
    EXPECT_GT(call, 20);
    EXPECT_EQ(names_in(folder), Names{"step-10"});
  }

  std::vector<Parameter> parameters = {{.name = "wte.weight", .stored_shape = {3, 2}},
                                       {.name = "ln.bias", .stored_shape = {5}}};
  Names slots = {"weight", "exp_avg"};
};

TEST_F(CheckpointTest, ReadsVersionOne) {
  expect_whole(*last_checkpoint(PLAIT_FIXTURES "/checkpoints-v1"));
}

TEST_F(CheckpointTest, ReadsAndWritesVersionTwo) {
  const Path stored = PLAIT_FIXTURES "/checkpoints-v2/step-7";
  expect_whole(stored);
  save(7, 1);
  EXPECT_EQ(read_text(folder / "step-7" / manifest_name), read_text(stored / manifest_name));
}

TEST_F(CheckpointTest, AddsUpTheRanksChecksums) {
  std::vector<CheckpointWriter> ranks;
  ranks.reserve(2);
  for (int rank = 0; rank < 2; ++rank)
    ranks.emplace_back(folder, manifest_at(7), parameters, slots);
  ranks[0].begin();
  for (const std::string& slot : slots) {
    for (const Parameter& parameter : parameters) {
      const std::vector<float> values = values_at(7, slot, parameter);
      ranks[1].write(slot, parameter, 0, std::span(values).first(3));
      ranks[0].write(slot, parameter, 3, std::span(values).subspan(3));
    }
  }

  ranks[0].finish(0);
  EXPECT_FALSE(ranks[0].collect(1));
  ranks[1].finish(1);
  EXPECT_TRUE(ranks[0].collect(1));
  ranks[0].commit();
  expect_whole(folder / "step-7");
  EXPECT_EQ(list_folder(folder / "step-7").size(), 3);
}

// Only a header's padding and its note for transformers mean nothing.
TEST_F(CheckpointTest, AnyFlippedBitIsNoticedOrChangesNothing) {
  save(7, 1);
  const Path checkpoint = folder / "step-7";
  for (const Path& path : list_folder(checkpoint)) {
    const std::string sound = read_text(path);
    int unnoticed = 0;
    for (std::size_t at = 0; at < sound.size(); ++at) {
      std::string flipped = sound;
      flipped[at] ^= static_cast<char>(1 << (at % 8));
      File(path, File::Mode::update).write(0, std::as_bytes(std::span(flipped)));
      try {
        verify_checkpoint(checkpoint);
      } catch (const DamagedCheckpoint&) {
        continue;
      }
      expect_whole(checkpoint);
      ++unnoticed;
    }
    write_text(path, sound);
    EXPECT_LE(unnoticed, path.extension() == ".json" ? 0 : 16) << path;
  }
}

TEST_F(CheckpointTest, KeepsTheLastOnesByNumberAndLeavesOtherFilesAlone) {
  EXPECT_FALSE(last_checkpoint(folder / "absent"));
  for (const char* other : {"notes.partial", "step-500/notes", "step-7-best/manifest.json"}) {
    put(other, "");
  }
  for (const int step : {8, 9, 10, 10, 100}) save(step, 2);
  clear_checkpoint_leftovers(folder);

  EXPECT_EQ(names_in(folder),
            (Names{"notes.partial", "step-10", "step-100", "step-500", "step-7-best"}));
  EXPECT_EQ(last_checkpoint(folder), folder / "step-100");
  expect_whole(folder / "step-100");
  EXPECT_EQ(CheckpointWriter(folder, {}, parameters, slots).size(),
            2 * std::filesystem::file_size(folder / "step-10/weight.safetensors"));
}

TEST_F(CheckpointTest, SurvivesAKillAtEverySystemCall) {
  expect_survival([&](int fatal_call) {
    const pid_t child = ::fork();
    if (child == 0) {
      const Faults faults([&](std::string_view) {
        if (fatal_call-- == 0) ::_exit(1);
        return 0;
      });
      save(10, 1);
      ::_exit(0);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    return status != 0;
  });
}

TEST_F(CheckpointTest, SurvivesAFullDiskAtEverySystemCall) {
  expect_survival([&](int failing_call) {
    const Faults faults([&](std::string_view) { return failing_call-- == 0 ? ENOSPC : 0; });
    try {
      save(10, 1);
    } catch (const RunError& error) {
      EXPECT_NE(std::string_view(error.what()).find("No space left"), std::string_view::npos);
    }
    return failing_call < 0;
  });
}

TEST_F(CheckpointTest, RefusesOneThatIsDamagedOrForAnotherModel) {
  save(3, 1);
  const Path checkpoint = folder / "step-3";
  const auto open = [&] { const CheckpointReader reader(checkpoint, parameters, slots); };

  std::filesystem::resize_file(checkpoint / "exp_avg.safetensors", 50);
  EXPECT_TRUE(says({"step-3", "exp_avg.safetensors", "truncated"}, open));
  parameters[1].stored_shape = {6};
  EXPECT_TRUE(says({"step-3", "ln.bias", "[6]"}, open));

  put("step-3/manifest.json", R"({"version": 3})");
  EXPECT_TRUE(says({"version 3", "upgrade"}, [&] { read_manifest(checkpoint); }));
  put("step-3/manifest.json", R"({"version": 1})");
  EXPECT_TRUE(says({"is damaged", "manifest.json"}, [&] { read_manifest(checkpoint); }));
}

}  // namespace
}  // namespace plait
