#include "io/file.h"

#include <set>

#include "io/checksum.h"
#include "io/faults.h"
#include "io/scratch.h"

namespace plait {
namespace {

using FileTest = ScratchTest;

Faults::Rule failing(std::string_view victim, int error) {
  return [=](std::string_view call) { return call == victim ? error : 0; };
}

TEST_F(FileTest, OutlastsShortAndInterruptedCalls) {
  const std::string contents = "twenty-three characters";
  int calls = 0;
  const Faults faults([&](std::string_view) { return calls++ % 3 == 0 ? 0 : EINTR; }, 5);

  write_text(folder / "a", contents);
  EXPECT_EQ(read_text(folder / "a"), contents);
}

TEST_F(FileTest, NamesTheFileAndTheCauseWhereverAFullDiskShows) {
  for (const char* call : {"pwrite", "fsync", "close", "rename"}) {
    const Path path = put("notes", "old");
    {
      const Faults faults(failing(call, ENOSPC));
      EXPECT_TRUE(says<RunError>({"notes", "No space"}, [&] { replace_text(path, "new"); }))
          << call;
    }
    EXPECT_EQ(read_text(path), "old");
  }
  replace_text(folder / "notes", "new");
  EXPECT_EQ(read_text(folder / "notes"), "new");
  EXPECT_EQ(names_in(folder), Names{"notes"});
}

TEST_F(FileTest, RefusesWhatItCannotRead) {
  const Path path = put("short", "abc");
  EXPECT_TRUE(says({"absent", "No such file"}, [&] { read_text(folder / "absent"); }));
  EXPECT_TRUE(says({"not a regular file"}, [&] { read_text(folder); }));
  EXPECT_TRUE(says({"short is truncated"},
                   [&] { std::ignore = File(path, File::Mode::read).read_text(1, 3); }));

  const Faults faults(failing("pread", EIO));
  EXPECT_TRUE(says({"short", "Input/output error"}, [&] { read_text(path); }));
}

TEST_F(FileTest, ReplacesAFolderEvenWhereNamesCannotBeExchanged) {
  for (const int error : {0, EINVAL}) {
    put("model/old", "");
    put("staged/new", "");
    const Faults faults(failing("exchange", error));

    replace_folder(folder / "staged", folder / "model");
    EXPECT_EQ(names_in(folder), Names{"model"});
    EXPECT_EQ(names_in(folder / "model"), Names{"new"});
  }
}

TEST(Checksum, DependsOnEveryByteAndNotOnTheCuts) {
  const auto checksum = [](std::span<const std::byte> bytes, std::size_t cut) {
    Checksum sum;
    sum.add(bytes.first(cut));
    sum.add(bytes.subspan(cut));
    return sum.value();
  };

  std::vector<std::byte> bytes(29);
  std::set<std::uint64_t> seen = {checksum(bytes, 0), checksum(std::span(bytes).first(28), 0)};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(i + 1);
    EXPECT_EQ(checksum(bytes, i), checksum(bytes, 0));
    EXPECT_TRUE(seen.insert(checksum(bytes, 0)).second);
  }
  EXPECT_EQ(seen.size(), bytes.size() + 2);
}

}  // namespace
}  // namespace plait
