// Finding and reading the files of a corpus.
#include "train/data/data_test.h"
#include "train/data/labels.h"
#include "train/data/sources.h"

namespace plait {
namespace {

using List = std::vector<Token>;
using Cases = std::vector<std::pair<std::string, std::string>>;

List listed(Tokens tokens) { return {tokens.begin(), tokens.end()}; }

class CorpusTest : public DataTest {
 protected:
  // Its words are <s>, </s>, ?, a and b, and it puts <s> before a text.
  void add_tokenizer() {
    put("model/tokenizer_config.json",
        R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"})");
    put("model/tokenizer.json", R"({
      "added_tokens": [{"id": 1, "content": "</s>", "special": true, "single_word": false,
                        "lstrip": false, "rstrip": false, "normalized": false}],
      "pre_tokenizer": {"type": "WhitespaceSplit"},
      "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
      "model": {"type": "WordLevel", "unk_token": "?",
                "vocab": {"<s>": 0, "</s>": 1, "?": 2, "a": 3, "b": 4}}})");
    allow_python();
  }
};

TEST_F(CorpusTest, SortsFoldersAndGlobsButKeepsTheOrderOfPaths) {
  for (const char* name : {"d/b.txt", "d/B.txt", "d/a/z.txt", "d/.hidden", "d/README.md", "e[1]"}) {
    put(name, "text");
  }
  put("d/empty.txt", "");

  EXPECT_EQ(find_sources(Names{folder / "e[1]", folder / "d", folder / "d/*/*.txt"}),
            (std::vector{folder / "e[1]", folder / "d/B.txt", folder / "d/a/z.txt",
                         folder / "d/b.txt", folder / "d/a/z.txt"}));
  EXPECT_TRUE(refused(folder / "d/*.jsonl", {"*.jsonl does not exist"}));
  EXPECT_TRUE(refused(folder / "d/empty.txt", {"empty.txt is empty"}));
  EXPECT_TRUE(refused("owner/name", {"hf:owner/name"}));
}

TEST_F(CorpusTest, TakesOnlyTheRowsOfASavedDataSet) {
  for (const char* name : {"d/dataset_dict.json", "d/train/data-0.arrow", "d/train/state.json",
                           "d/train/cache-0a.arrow", "e/cache-0a.arrow"}) {
    put(name, "text");
  }
  EXPECT_EQ(find_sources(Names{folder / "d/train", folder / "e"}),
            (std::vector{folder / "d/train/data-0.arrow", folder / "e/cache-0a.arrow"}));
  EXPECT_TRUE(refused(folder / "d", {"holds the splits", "d/train"}));
}

TEST_F(CorpusTest, LeavesOutAFoldersFileThatHasNoRows) {
  allow_python();
  put("d/a.json", "[]");
  EXPECT_TRUE(refused(folder / "d", {"a.json is empty"}));

  const Path rows = put("d/b.jsonl", good_row);
  EXPECT_EQ(prepare(folder / "d").sources, std::vector{rows});
  EXPECT_TRUE(says({"a.json is empty"}, [&] {
    prepare_corpus(Names{folder / "d/a.json", rows}, folder / "model", facts);
  }));
}

TEST_F(CorpusTest, TwoStarsMatchAnyNumberOfFolders) {
  for (const char* name : {"d/a.txt", "d/a.csv", "d/[x]/b.txt", "d/[x]/y/c.txt"}) put(name, "text");
  EXPECT_EQ(find_sources(Names{folder / "d/**/*.txt"}),
            (std::vector{folder / "d/[x]/b.txt", folder / "d/[x]/y/c.txt", folder / "d/a.txt"}));
  EXPECT_EQ(find_sources(Names{folder / "d/**/*"}).size(), 4);
}

TEST_F(CorpusTest, FollowsALinkToAFolderOnce) {
  put("d/a.txt", "text");
  put("elsewhere/b.txt", "text");
  for (const char* link : {"d/more", "d/same"}) {
    std::filesystem::create_directory_symlink(folder / "elsewhere", folder / link);
  }
  std::filesystem::create_directory_symlink(folder / "d", folder / "elsewhere/back");
  EXPECT_EQ(find_sources(Names{folder / "d"}),
            (std::vector{folder / "d/a.txt", folder / "d/more/b.txt"}));
}

TEST_F(CorpusTest, LeavesAllButJsonLinesOfIdsToPython) {
  EXPECT_EQ(kind_of(put("a", good_row), {.columns = {{"label", "mood"}}}), SourceKind::for_python);
  EXPECT_EQ(kind_of(put("a", good_row)), SourceKind::token_rows);
  for (const char* contents :
       {"{ a brace", R"({"text": "input_ids"})", R"([{"input_ids": [1]}])"}) {
    EXPECT_EQ(kind_of(put("a.jsonl", contents)), SourceKind::for_python);
  }
}

TEST_F(CorpusTest, ReadsIdsInOtherFormatsWithoutATokenizer) {
  const std::string fingerprint = prepare(put("a.jsonl", good_row)).fingerprint();
  allow_python();
  EXPECT_EQ(prepare(put("a.json", text("[{}]", good_row))).fingerprint(), fingerprint);
  EXPECT_EQ(prepare(put("a.jsonl", text("{0}\r{0}\r", good_row))).files.at(0).documents(), 2);
}

TEST_F(CorpusTest, FindsLabelsAndTheirClasses) {
  const auto row = [](std::string_view label) {
    return text(R"({{"input_ids": [1], "label": {}}}{})", label, "\n");
  };
  const auto labels = [&](const std::string& first, const std::string& second) {
    return find_labels(Names{put("a.jsonl", first), put("b.jsonl", second)}, {});
  };
  EXPECT_EQ(labels(row("2"), row("0") + row("-100")), (Names{"0", "1", "2"}));
  EXPECT_EQ(labels(row(R"("10")"), row(R"("9")")), (Names{"9", "10"}));
  EXPECT_EQ(labels(row(R"("yes")"), row(R"("no")") + row(R"("yes")")), (Names{"no", "yes"}));
  EXPECT_EQ(labels(std::string(good_row), std::string(good_row)), Names{});
  EXPECT_EQ(labels(std::string(good_row) + "\n" + row("1"), std::string(good_row)),
            (Names{"0", "1"}));
  for (const char* slip : {R"("No")", R"("no.")"}) {
    EXPECT_TRUE(says({"nearly the same"}, [&] { labels(row(R"("no")"), row(slip)); }));
  }
  EXPECT_TRUE(says({"only one is a number"}, [&] { labels(row(R"("no")"), row("1")); }));

  EXPECT_EQ(class_named("Yes", Names{"no", "yes"}), 1);
  EXPECT_EQ(class_named("1", Names{"no", "yes"}), 1);
  EXPECT_EQ(class_named("1", Names{"1", "2"}), 0);
  EXPECT_EQ(class_named("0", Names{"1", "2"}), std::nullopt);
  EXPECT_EQ(class_named("1", Names{"1.0", "0.0"}), 0);
  EXPECT_EQ(class_named("0", Names{"1.0", "2.0"}), std::nullopt);
  EXPECT_EQ(class_named("1", Names{"+1", "-1"}), 0);
  EXPECT_EQ(class_named("10", Names{"01", "10.", "100"}), 1);
  EXPECT_EQ(class_named("1", Names{"01", "10.", "100"}), 0);

  facts = {.task = Task::classification, .vocab = 257, .classes = 2, .class_names = {"no", "yes"}};
  EXPECT_EQ(prepare(put("a.jsonl", row(R"("yes")"))).files.at(0).document(0).class_label, 1);
  EXPECT_TRUE(refused(put("a.jsonl", row(R"("maybe")")), {"line 1", "(no, yes)", "--labels"}));
}

TEST_F(CorpusTest, ReadsRowsAsOtherProgramsWriteThem) {
  const Corpus corpus = prepare(put(
      "a.jsonl",
      "\xEF\xBB\xBF"
      R"({"input_ids": [1, 256], "labels": null, "id": "x", "position_ids": [0, 1]})"
      "\r\n\r\n \n"
      R"({"input_ids": [9, 4.0, 9, 9], "Labels": [9, -100, 9, 9], "attention_mask": [0, 1, 1, 0]})"));

  const TokenFile& file = corpus.files.at(0);
  ASSERT_EQ(file.documents(), 2);
  EXPECT_EQ(listed(file.document(0).ids), (List{1, 256}));
  EXPECT_EQ(listed(file.document(1).ids), (List{4, 9}));
  EXPECT_EQ(listed(file.document(1).labels), (List{-100, 9}));
}

TEST_F(CorpusTest, NamesTheFileLineAndCauseOfABadRow) {
  for (const auto& [row, cause] :
       Cases{{R"({"input_ids": [1, 2)", "truncated"},
             {"[1, 2]", "not a JSON object"},
             {R"({"text": "a"})", R"(needs a list "input_ids")"},
             {R"({"input_ids": [257]})", "257, which is outside the model's vocabulary (0 to 256)"},
             {R"({"input_ids": [-100]})", "-100, which is outside"},
             {R"({"input_ids": [4294967297]})", "4294967297"},
             {R"({"input_ids": [1.5]})", "1.5 where an integer"},
             {R"({"input_ids": [[1]]})", "array where an integer"},
             {R"({"input_ids": [1], "labels": [-1]})", R"("labels" holds -1)"},
             {R"({"input_ids": [1], "labels": [18446744073709551516]})", "outside"},
             {R"({"input_ids": [1], "labels": [1, 2]})", "lengths"},
             {R"({"input_ids": [1], "attention_mask": []})", "lengths"},
             {R"({"input_ids": [1], "token_type_ids": [1]})", "token types"},
             {R"({"input_ids": [1, 2], "position_ids": [0, 0]})", "position_ids"},
             {R"({"input_ids": )" + std::string(99, '['), "limit of 64 levels"},
             {std::string(17 << 20, ' '), "limit of 16 MiB"},
             {R"({"input_ids": [1], "completion_mask": [1]})", "completion_mask"}}) {
    EXPECT_TRUE(
        refused(put("a.jsonl", text("{}\n\n{}", good_row, row)), {"a.jsonl, line 3", cause}));
  }
  EXPECT_TRUE(cached().empty());

  facts = {.task = Task::classification, .vocab = 257, .classes = 3};
  EXPECT_TRUE(refused(put("a.jsonl", good_row), {"line 1", R"("label")"}));
  EXPECT_TRUE(refused(put("a.jsonl", R"({"input_ids": [1], "label": 3})"), {"classes (0 to 2"}));
  facts.task = Task::seq2seq;
  EXPECT_TRUE(refused(put("a.jsonl", good_row), {"line 1", R"("labels")"}));
  EXPECT_TRUE(refused(put("a.jsonl", R"({"input_ids": [], "labels": [1]})"), {"no tokens"}));
}

TEST_F(CorpusTest, TokenizesTextOnceForEachTokenizer) {
  add_tokenizer();
  List expected = {0};
  std::string words;
  for (int i = 0; i < 40'001; ++i) {
    words += i % 7 == 0 ? "b\n" : "a ";
    expected.push_back(i % 7 == 0 ? 4 : 3);
  }
  expected.push_back(1);
  put("data/-long; $text.txt", words);
  put("data/rows.jsonl", R"({"prompt": "a a ", "completion": "b"} {"text": ""})");

  for (int run = 0; run < 2; ++run) {
    const Corpus corpus = prepare(folder / "data");
    ASSERT_EQ(corpus.files.at(0).documents(), 1);
    EXPECT_EQ(listed(corpus.files[0].document(0).ids), expected);
    EXPECT_TRUE(corpus.files[0].document(0).divisible);
    EXPECT_EQ(listed(corpus.files.at(1).document(0).labels), (List{-100, -100, -100, 4, 1}));
    EXPECT_EQ(corpus.notes.skipped.at("with no text"), 1);
    forbid_python();
  }

  put("model/tokenizer_config.json", "{}");
  EXPECT_TRUE(refused(folder / "data", {"no-python", "PLAIT_PYTHON"}));
}

TEST_F(CorpusTest, PassesOnWhatGoesWrongInPython) {
  add_tokenizer();
  EXPECT_TRUE(refused(put("a.txt", "a\nb \xE9"), {"a.txt, line 2", "UTF-8"}));
  EXPECT_TRUE(refused(put("a.txt", " \n"), {"a.txt is empty"}));
  EXPECT_TRUE(refused(put("a.csv", "question,answer\na,"), {"a.csv is empty", "1 with no answer"}));
  facts.vocab = 4;
  EXPECT_TRUE(refused(put("a.jsonl", "\n{\"text\": \"b\"}"), {"line 2", "vocabulary"}));

  ::setenv("PLAIT_PYTHON", "false", 1);
  EXPECT_TRUE(says<RunError>({"status 1"}, [&] { std::ignore = prepare(folder / "a.jsonl"); }));
}

}  // namespace
}  // namespace plait
