#include "train/data/dataset.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/range.h"
#include "train/data/data_test.h"
#include "train/data/show.h"
#include "train/data/shuffle.h"

namespace plait {
namespace {

using Values = std::vector<std::int64_t>;

constexpr std::int64_t none = no_label;

class DatasetTest : public DataTest {
 protected:
  Dataset load(std::string_view rows, const DataOptions& options) {
    return {prepare(put("a.jsonl", rows)), options};
  }

  // Row i has 2 to `longest` tokens, all of them i + 1.
  static std::string uneven_rows(int count, int longest) {
    std::string rows;
    for (int i = 0; i < count; ++i) {
      rows += text(R"({{"input_ids": [{})", i + 1);
      for (int n = 0; n <= (i * 7) % (longest - 1); ++n) rows += text(", {}", i + 1);
      rows += "]}\n";
    }
    return rows;
  }

  // One document of running text, which counts from 0 to 199 again and again.
  Dataset load_text(int length, const DataOptions& options) {
    std::vector<Token> ids(length);
    for (int i = 0; i < length; ++i) ids[i] = i % 200;
    TokenFileWriter writer(folder / "text.tokens", facts.task);
    writer.add({.ids = ids, .divisible = true});
    writer.finish();
    return {prepare(folder / "text.tokens"), options};
  }
};

MicroBatch whole_step(const Dataset& data, std::int64_t step) {
  return data.step(step, {}).micro_batches.at(0);
}

TEST_F(DatasetTest, PacksDocumentsApartAndTrainsAnEosThatAlsoPads) {
  facts.pad_token = 9;
  const Dataset data = load(R"({"input_ids": [1, 2, 9]}
                               {"input_ids": [3, 4, 5, 6, 9]}
                               {"input_ids": [7, 8, 9], "labels": [7, -100, 9]})",
                            {.batch = 2, .seq = 7, .shuffle = false});
  const StepData step = data.step(1, {});
  const MicroBatch& batch = step.micro_batches.at(0);

  EXPECT_EQ(batch.at("tokens"), (HostArray{{2, 7}, {1, 2, 9, 7, 8, 9, 9, 3, 4, 5, 6, 9, 9, 9}}));
  EXPECT_EQ(batch.at("labels").values,
            (Values{2, 9, none, none, 9, none, none, 4, 5, 6, 9, none, none, none}));
  EXPECT_EQ(batch.at("positions").values, (Values{0, 1, 2, 0, 1, 2, 0, 0, 1, 2, 3, 4, 0, 0}));
  EXPECT_EQ(batch.at("spans"), (HostArray{{2, 7, 2}, {0, 3, 0, 3, 0, 3, 3, 6, 3, 6, 3, 6, 6, 7,  //
                                                      0, 5, 0, 5, 0, 5, 0, 5, 0, 5, 5, 6, 6, 7}}));
  EXPECT_EQ(step.labels, 7);
  EXPECT_EQ(step.tokens, 11);
}

TEST_F(DatasetTest, CutsALongRowAndKeepsItsFirstLabels) {
  const Dataset data = load(R"({"input_ids": [1, 2, 3, 4, 5], "labels": [-100, -100, 3, 4, 5]})",
                            {.batch = 1, .seq = 3});
  EXPECT_EQ(whole_step(data, 1).at("labels").values, (Values{none, 3, none}));
  EXPECT_EQ(data.summary().cut_documents, 1);
  EXPECT_EQ(data.summary().cut_tokens, 2);

  EXPECT_TRUE(says({"a.jsonl has no labelled token", "--seq"}, [&] {
    const Dataset shorter(prepare(folder / "a.jsonl"), {.batch = 1, .seq = 2});
  }));
  EXPECT_TRUE(says({"no labelled token"}, [&] { load(R"({"input_ids": [1]})", {.seq = 9}); }));
}

TEST_F(DatasetTest, CountsTheAnswersThatAreCutAwayWhole) {
  const Dataset data = load(R"({"input_ids": [1, 2, 3], "labels": [-100, 2, 3]}
                               {"input_ids": [1, 2, 3], "labels": [-100, -100, 3]})",
                            {.seq = 2});
  EXPECT_EQ(data.summary().cut_documents, 2);
  EXPECT_EQ(data.summary().cut_answers, 1);
}

TEST_F(DatasetTest, AnEncodersCutInputKeepsItsClosingToken) {
  facts.task = Task::seq2seq;
  const Dataset pairs = load(R"({"input_ids": [5, 6, 7, 8, 1], "labels": [4]})", {.seq = 3});
  EXPECT_EQ(whole_step(pairs, 1).at("source_tokens").values, (Values{5, 6, 1}));
  EXPECT_EQ(pairs.summary().cut_tokens, 2);

  facts = {.task = Task::classification, .vocab = 257, .classes = 2, .token_types = 2};
  const MicroBatch batch =
      whole_step(load(R"({"input_ids": [5, 6, 7, 1], "token_type_ids": [0, 0, 0, 1], "label": 1})",
                      {.seq = 3}),
                 1);
  EXPECT_EQ(batch.at("tokens").values, (Values{5, 6, 1}));
  EXPECT_EQ(batch.at("token_types").values, (Values{0, 0, 1}));
}

TEST_F(DatasetTest, ShowsWhichTokensAreTrained) {
  const Dataset data = load(R"({"input_ids": [1, 2, 3, 4, 5], "labels": [1, -100, 3, 4, -100]}
                               {"input_ids": [6, 7, 8]}
                               {"input_ids": [9, 9]})",
                            {.seq = 7});
  EXPECT_EQ(show_documents(data, 2),
            "--- 1: 5 tokens, 2 of them ⟦trained⟧\n[1,2]⟦[3,4]⟧[5]\n"
            "--- 2: 3 tokens, 2 of them ⟦trained⟧\n[6]⟦[7,8]⟧\n");
}

TEST_F(DatasetTest, DividesRunningTextAndLosesNoToken) {
  const Dataset data = load_text(11, {.batch = 3, .seq = 4, .shuffle = false});
  const MicroBatch batch = whole_step(data, 1);
  EXPECT_EQ(batch.at("tokens").values, (Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0}));
  EXPECT_EQ(batch.at("positions").values, (Values{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 0}));
  EXPECT_EQ(data.summary().tokens, 11);
  EXPECT_EQ(data.summary().cut_tokens, 0);
}

TEST_F(DatasetTest, PackingKeepsEveryTokenAndFillsTheRows) {
  const std::string rows = uneven_rows(251, 31);
  const Dataset packed = load(rows, {.batch = 300, .seq = 37});
  const auto tokens_of = [](const Dataset& data) {
    Values tokens = whole_step(data, 1).at("tokens").values;
    std::erase(tokens, 0);
    std::ranges::sort(tokens);
    return tokens;
  };
  EXPECT_EQ(tokens_of(packed), tokens_of(load(rows, {.batch = 300, .seq = 37, .pack = false})));
  EXPECT_GT(packed.summary().tokens, 0.9 * 37 * packed.summary().rows);
}

TEST_F(DatasetTest, InOrderAStepTakesTheNextRowsAndAnEpochEndsShort) {
  const Dataset data = load("{\"input_ids\": []}\n" + uneven_rows(6, 5),
                            {.batch = 3, .seq = 99, .shuffle = false, .pack = false});
  EXPECT_EQ(data.steps_per_epoch(), 3);
  EXPECT_EQ(data.rows_of_step(2), (Values{3, 4, 5}));
  EXPECT_EQ(data.rows_of_step(3), Values{6});
  EXPECT_EQ(data.rows_of_step(4), (Values{0, 1, 2}));
  EXPECT_EQ(whole_step(data, 3).at("tokens").values.at(0), 6);
  EXPECT_EQ(data.position_after(3), (DataPosition{.epoch = 1, .row = 0}));
  EXPECT_EQ(data.position_after(5), (DataPosition{.epoch = 1, .row = 6}));
}

TEST_F(DatasetTest, TheOrderIsAPermutationThatSeedAndEpochChoose) {
  const auto order = [&](std::uint64_t seed, std::int64_t epoch, std::int64_t batch) {
    const Dataset data =
        load(uneven_rows(23, 5), {.batch = batch, .seq = 9, .seed = seed, .pack = false});
    Values rows;
    for (std::int64_t step = 1; step <= data.steps_per_epoch(); ++step) {
      for (const auto row : data.rows_of_step((epoch * data.steps_per_epoch()) + step)) {
        rows.push_back(row);
      }
    }
    return rows;
  };

  Values all(23);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(order(42, 1, 5), all));
  EXPECT_EQ(order(42, 1, 5), order(42, 1, 7));
  EXPECT_EQ((std::set{all, order(42, 0, 5), order(42, 1, 5), order(43, 0, 5)}).size(), 4);
}

TEST(Shuffle, PermutesAnyCountAndFavoursNoOrder) {
  for (const std::uint64_t count : {1, 2, 255, 256, 257, 1025}) {
    std::set<std::int64_t> seen;
    for (std::uint64_t place = 0; place < count; ++place) seen.insert(shuffled(7, place, count));
    EXPECT_EQ(seen.size(), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }

  std::map<Values, int> times;
  for (int key = 0; key < 3000; ++key) ++times[{shuffled(key, 0, 3), shuffled(key, 1, 3)}];
  ASSERT_EQ(times.size(), 6);
  for (const auto& [order, count] : times) EXPECT_NEAR(count, 500, 80);  // four deviations
}

TEST_F(DatasetTest, EveryLayoutSeesTheSameRowsLabelsAndNoise) {
  const Dataset data = load(uneven_rows(9, 41), {.batch = 7, .seq = 37, .seed = 5, .pack = false});

  // Each row as its noise and its labels, without padding.
  const auto add_rows = [](const MicroBatch& batch, std::vector<Values>& rows) {
    const HostArray& labels = batch.at("labels");
    for (std::int64_t row = 0; row < labels.shape[0]; ++row) {
      const auto first = labels.values.begin() + (row * labels.shape[1]);
      std::erase(rows.emplace_back(first, first + labels.shape[1]), none);
      rows.back().push_back(batch.at("noise").values.at(row));
    }
  };

  std::set<std::int64_t> noises;
  for (const std::int64_t step : {1, 2, 3}) {
    std::vector<Values> expected;
    add_rows(whole_step(data, step), expected);
    std::int64_t labels = 0;
    for (const Values& row : expected) {
      labels += std::ssize(row) - 1;
      EXPECT_TRUE(noises.insert(row.back()).second);
    }

    for (ReplicaShare share :
         {ReplicaShare{.replicas = 4, .micro_batches = 1, .length_multiple = 6},
          ReplicaShare{.replicas = 3, .micro_batches = 2, .length_multiple = 1},
          ReplicaShare{.replicas = 9, .micro_batches = 3, .length_multiple = 4}}) {
      std::vector<Values> rows;
      for (; share.replica < share.replicas; ++share.replica) {
        const StepData own = data.step(step, share);
        EXPECT_EQ(own.labels, labels);
        ASSERT_EQ(own.micro_batches.size(), share.micro_batches);
        for (const MicroBatch& batch : own.micro_batches) {
          const Values& shape = batch.at("tokens").shape;
          EXPECT_LE(shape[0], divide_up(7, share.replicas * share.micro_batches));
          EXPECT_GT(shape[1], 0);
          EXPECT_LE(shape[1], round_up(37, share.length_multiple));
          EXPECT_EQ(shape[1] % share.length_multiple, 0);
          add_rows(batch, rows);
        }
      }
      EXPECT_EQ(rows, expected);
    }
  }
}

TEST_F(DatasetTest, PadsOnlyAsFarAsAMicroBatchNeeds) {
  const Dataset data =
      load(uneven_rows(4, 41), {.batch = 4, .seq = 999, .shuffle = false, .pack = false});
  const StepData step = data.step(1, {.micro_batches = 2});  // 2 and 9 tokens, then 16 and 23
  EXPECT_EQ(step.micro_batches[0].at("tokens").shape, (Values{2, 16}));
  EXPECT_EQ(step.micro_batches[1].at("tokens").shape, (Values{2, 32}));
}

TEST_F(DatasetTest, ShiftsATargetRightAndPointsItAtItsOwnSource) {
  facts = {.task = Task::seq2seq, .vocab = 257, .pad_token = 1, .decoder_start_token = 2};
  const Dataset data = load(R"({"input_ids": [5, 6], "labels": [7, -100, 8, -100, -100]}
                               {"input_ids": [9, 3, 1], "attention_mask": [1, 1, 0], "labels": [4]}
                               {"input_ids": [5, 5, 5, 5, 5, 5], "labels": [4]})",
                            {.batch = 1, .seq = 5, .shuffle = false});
  const MicroBatch batch = whole_step(data, 1);

  EXPECT_EQ(batch.at("tokens").values, (Values{2, 7, 1, 2, 1}));
  EXPECT_EQ(batch.at("labels").values, (Values{7, none, 8, 4, none}));
  EXPECT_EQ(batch.at("source_tokens").values, (Values{5, 6, 9, 3, 1}));
  EXPECT_EQ(batch.at("source_spans").values, (Values{0, 2, 0, 2, 2, 4, 2, 4, 4, 5}));
  EXPECT_EQ(batch.at("cross_spans").values, (Values{0, 2, 0, 2, 0, 2, 2, 4, 0, 1}));
  EXPECT_EQ(data.summary().rows, 2);
  EXPECT_EQ(data.summary().cut_tokens, 1);
}

TEST_F(DatasetTest, PutsAClassOnItsDocumentsFirstToken) {
  facts = {.task = Task::classification,
           .vocab = 257,
           .classes = 3,
           .token_types = 2,
           .first_position = 2};
  const MicroBatch batch =
      whole_step(load(R"({"input_ids": [5, 6], "token_type_ids": [0, 1], "label": 2}
                         {"input_ids": [7], "labels": 0})",
                      {.seq = 4}),
                 1);
  EXPECT_EQ(batch.at("labels").values, (Values{2, none, 0, none}));
  EXPECT_EQ(batch.at("token_types").values, (Values{0, 1, 0, 0}));
  EXPECT_EQ(batch.at("positions").values, (Values{2, 3, 2, 2}));
}

TEST_F(DatasetTest, UsesAMaskedModelsLabelsAsGiven) {
  facts.task = Task::masked_lm;
  const Dataset data = load(R"({"input_ids": [5, 6, 7], "labels": [8, -100, 9]})", {.seq = 3});
  EXPECT_EQ(whole_step(data, 1).at("tokens").values, (Values{5, 6, 7}));
  EXPECT_EQ(whole_step(data, 1).at("labels").values, (Values{8, none, 9}));
  EXPECT_TRUE(says({"mask_token_id"}, [&] { load(R"({"input_ids": [5]})", {.seq = 3}); }));
}

TEST_F(DatasetTest, DrawsMasksAtBertsRatesAndAfreshEachEpoch) {
  facts.task = Task::masked_lm;
  put("model/tokenizer.json", R"({"added_tokens": [{"id": 5, "content": "[SEP]", "special": true},
                                    {"id": 256, "content": "[MASK]", "special": true}]})");
  const Dataset data = load_text(40'000, {.batch = 40, .seq = 1000, .shuffle = false});
  const MicroBatch batch = whole_step(data, 1);

  double labelled = 0;
  double masked = 0;
  double kept = 0;
  for (int i = 0; i < 40'000; ++i) {
    const std::int64_t token = batch.at("tokens").values[i];
    const std::int64_t label = batch.at("labels").values[i];
    ASSERT_EQ(label == none ? token : label, i % 200);
    if (label == none) continue;
    ASSERT_TRUE(label != 5 && label != facts.pad_token);
    labelled += 1;
    masked += token == 256 ? 1 : 0;
    kept += token == label ? 1 : 0;
  }
  // Each within four standard deviations.
  EXPECT_NEAR(labelled / 39'600, 0.15, 0.007);
  EXPECT_NEAR(masked / labelled, 0.8, 0.021);
  EXPECT_NEAR(kept / labelled, 0.1, 0.016);

  EXPECT_NE(whole_step(data, 2).at("labels"), batch.at("labels"));
  const Dataset single(prepare(folder / "text.tokens"), {.seq = 1000, .shuffle = false});
  EXPECT_TRUE(std::ranges::equal(whole_step(single, 40).at("tokens").values,
                                 std::span(batch.at("tokens").values).last(1000)));
}

}  // namespace
}  // namespace plait
