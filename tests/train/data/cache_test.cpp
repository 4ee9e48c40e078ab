// The cache of token files.
#include "train/data/cache.h"

#include <atomic>
#include <thread>

#include "train/data/data_test.h"

namespace plait {
namespace {

using TokenCacheTest = DataTest;

TEST_F(TokenCacheTest, TheFingerprintFollowsTheTokensAlone) {
  const std::string fingerprint = prepare(put("a.jsonl", good_row)).fingerprint();
  const Path token_file = cached().at(0);

  EXPECT_EQ(prepare(put("elsewhere/b.jsonl", good_row)).fingerprint(), fingerprint);
  EXPECT_EQ(cached().size(), 1);
  EXPECT_EQ(prepare(token_file).fingerprint(), fingerprint);
  EXPECT_NE(prepare(put("a.jsonl", R"({"input_ids": [1, 2, 4]})")).fingerprint(), fingerprint);
}

TEST_F(TokenCacheTest, APackedFileCountsWithItsInnerExtensionInAnyCase) {
  const CacheShelf shelf("tokens", "");
  EXPECT_NE(shelf.entry_for(put("a.csv.GZ", "same"), "tokens"),
            shelf.entry_for(put("a.txt.GZ", "same"), "tokens"));
}

TEST_F(TokenCacheTest, ChecksCachedAndGivenTokensAgainstTheModel) {
  const Path source = put("a.jsonl", good_row);
  std::ignore = prepare(source);
  const Path token_file = cached().at(0);

  facts.vocab = 3;
  EXPECT_TRUE(refused(source, {"line 1", "vocabulary"}));
  EXPECT_TRUE(refused(token_file, {"token id 3"}));
  facts = {.task = Task::masked_lm, .vocab = 257};
  EXPECT_TRUE(refused(token_file, {"causal_lm", "masked_lm"}));
}

TEST_F(TokenCacheTest, RebuildsADamagedEntryOnceForAllWhoWait) {
  const Names paths = {put("a.jsonl", good_row)};
  const std::string fingerprint = prepare(paths[0]).fingerprint();
  std::filesystem::resize_file(cached().at(0), 70);

  std::atomic<int> tokenized = 0;
  std::vector<std::jthread> ranks(5);
  for (std::jthread& rank : ranks) {
    rank = std::jthread([&] {
      const auto count = [&](const Path&) { ++tokenized; };
      EXPECT_EQ(prepare_corpus(paths, folder / "model", facts, {}, count).fingerprint(),
                fingerprint);
    });
  }
  ranks.clear();
  EXPECT_EQ(tokenized, 1);
}

TEST_F(TokenCacheTest, CachesNothingOfAFileThatChangesUnderIt) {
  const Names paths = {put("a.jsonl", good_row)};
  const auto change = [&](const Path&) { put("a.jsonl", R"({"input_ids": [7, 7]})"); };
  EXPECT_TRUE(
      says({"changed"}, [&] { prepare_corpus(paths, folder / "model", facts, {}, change); }));
  EXPECT_TRUE(cached().empty());
}

}  // namespace
}  // namespace plait
