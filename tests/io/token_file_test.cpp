#include "io/token_file.h"

#include "io/scratch.h"

namespace plait {
namespace {

using TokenFileTest = ScratchTest;
using List = std::vector<Token>;

constexpr const char* version_one = PLAIT_FIXTURES "/v1.tokens";

List listed(Tokens tokens) { return {tokens.begin(), tokens.end()}; }

TEST_F(TokenFileTest, ReadsVersionOne) {
  const TokenFile file(version_one);
  ASSERT_EQ(file.documents(), 4);
  EXPECT_EQ(file.task(), Task::masked_lm);
  EXPECT_EQ(file.limits().vocab, 70'001);
  EXPECT_EQ(file.limits().token_types, 2);
  EXPECT_EQ(file.limits().classes, 5);

  EXPECT_EQ(listed(file.document(0).ids), (List{1, 2, 3, 70'000}));
  EXPECT_TRUE(file.document(0).divisible);
  EXPECT_TRUE(file.document(0).labels.empty());
  EXPECT_TRUE(file.document(1).ids.empty());

  const Document labelled = file.document(2);
  EXPECT_EQ(listed(labelled.ids), (List{4, 5}));
  EXPECT_EQ(listed(labelled.labels), (List{-100, 6}));
  EXPECT_EQ(listed(labelled.token_types), (List{0, 1}));
  EXPECT_EQ(labelled.class_label, no_label);
  EXPECT_FALSE(labelled.divisible);

  EXPECT_EQ(listed(file.document(3).ids), List{7});
  EXPECT_EQ(listed(file.document(3).source), (List{8, 9}));
  EXPECT_EQ(file.document(3).class_label, 4);
}

TEST_F(TokenFileTest, WritesVersionOne) {
  TokenFileWriter writer(folder / "a", Task::masked_lm);
  writer.add({.ids = List{1, 2, 3}, .divisible = true});
  writer.extend(List{70'000});
  writer.add({});
  writer.add({.ids = List{4, 5}, .labels = List{-100, 6}, .token_types = List{0, 1}});
  writer.add({.ids = List{7}, .source = List{8, 9}, .class_label = 4});
  writer.finish();

  EXPECT_EQ(read_text(folder / "a"), read_text(version_one));
  EXPECT_EQ(names_in(folder), Names{"a"});
}

TEST_F(TokenFileTest, StreamsMoreThanItsBuffersHold) {
  constexpr Token count = 60'001;
  TokenFileWriter writer(folder / "a", Task::causal_lm);
  for (Token i = 0; i < count; ++i) writer.add({.ids = List(i % 11, i)});
  EXPECT_GT(std::filesystem::file_size(folder / "a"), 1'000'000);
  writer.finish();

  const TokenFile file(folder / "a");
  ASSERT_EQ(file.documents(), count);
  file.release_pages();
  for (Token i = 0; i < count; ++i) ASSERT_EQ(listed(file.document(i).ids), List(i % 11, i));
}

TEST_F(TokenFileTest, RefusesEveryTruncationAndEveryChangedByte) {
  const std::string whole = read_text(version_one);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 2;
    const bool in_version = i >= 8 && i < 12;
    ASSERT_TRUE(says({"a.tokens", in_version ? "upgrade" : "damaged"},
                     [&] { const TokenFile file(put("a.tokens", changed)); }));
    ASSERT_TRUE(says({"a.tokens", "truncated"},
                     [&] { const TokenFile file(put("a.tokens", whole.substr(0, i))); }));
  }
}

}  // namespace
}  // namespace plait
