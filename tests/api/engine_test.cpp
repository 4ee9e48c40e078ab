// tests/python compares the engine with PyTorch. These are for what only C++ callers meet.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <ranges>

#include "api/plait.h"
#include "api/refuses.h"
#include "io/scratch.h"

namespace plait {
namespace {

using testing::HasSubstr;

class EngineTest : public ScratchTest {};

constexpr const char* tiny_gpt2 =
    R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 4, "n_head": 1, "vocab_size": 11})";

Value small_model(const Scope& root) {
  const Dim embed{"embed", 6};
  const Words words(root.with_deviation(0.5) / "words", {role::vocab, 11}, embed, {});
  Value x = words.embed(input(root, "tokens"));
  for (int layer = 0; layer < 2; ++layer) {
    root.builder().next_block();
    const Scope s = root.with_deviation(0.5) / layer;
    const Value wide = activate(linear(s / "up", x, {{role::mlp, 9}}, Bias::yes), Activation::tanh);
    x = x + dropout(s, linear(s / "down", wide, {embed}, Bias::no), 0.2);
  }
  root.builder().next_block();
  return words.loss(root, x);
}

ModelDefinition model_with(Value (*layer)(const Scope&, Value)) {
  return define_model([layer](const Scope& root) {
    const Words words(root / "words", {role::vocab, 11}, {"embed", 6}, {});
    const Value x = words.embed(input(root, "tokens"));
    const Value y = layer(root / "layer", x);
    return words.loss(root, y.type() == x.type() ? y : x);
  });
}

Job small_job(std::int64_t dp = 1, std::int64_t tp = 1, std::int64_t pp = 1) {
  Job job{.batch = 3, .seq = 5, .lr = 0.05, .device = DeviceKind::cpu, .threads = 1};
  job.dp = dp;
  job.tp = tp;
  job.pp = pp;
  return job;
}

MicroBatch batch() {
  return next_token_batch(
      std::vector<std::vector<std::int32_t>>{{1, 2, 3, 4, 5}, {10, 0}, {7, 8, 9}});
}

void expect_near(const Weights& actual, const Weights& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, values] : expected) {
    EXPECT_THAT(actual.at(name), testing::Pointwise(testing::FloatNear(1e-4), values)) << name;
  }
}

TEST_F(EngineTest, AveragesTheLossOverTheLabels) {
  const auto zeros = [](const Parameter&, std::int64_t, std::span<float> values) {
    std::ranges::fill(values, 0);
    return true;
  };
  Engine engine(define_model(small_model), small_job(), zeros);
  EXPECT_NEAR(engine.step(batch(), {.rate = 0}).loss, std::log(11), 1e-6);
  EXPECT_NEAR(engine.step(batch(), {.count = 1}).loss, 7 * std::log(11), 1e-5);
}

TEST_F(EngineTest, ResumesInAnotherLayoutWithTheSameDropout) {
  Engine unbroken(define_model(small_model), small_job());
  Engine first(define_model(small_model), small_job(2, 2, 2));
  for (int step = 0; step < 2; ++step) {
    EXPECT_NEAR(first.step(batch()).loss, unbroken.step(batch()).loss, 1e-5);
  }
  first.save(folder);

  Engine second(define_model(small_model), small_job(4));
  second.resume(folder);
  EXPECT_EQ(second.steps(), 2);
  EXPECT_NEAR(second.step(batch()).grad_norm, unbroken.step(batch()).grad_norm, 1e-4);
  expect_near(second.weights(), unbroken.weights());
}

TEST_F(EngineTest, EvaluatesAnyNumberOfRowsWithoutDropout) {
  Job steady = small_job();
  steady.dropout = 0;
  const double expected = Engine(define_model(small_model), steady).step(batch()).loss;

  Job narrow = small_job(2, 2, 2);
  narrow.batch = 2;
  Engine engine(define_model(small_model), narrow);
  const Evaluation result = engine.evaluate(batch());
  EXPECT_NEAR(result.loss, expected, 1e-5);
  EXPECT_EQ(result.count, 7);
  EXPECT_NEAR(engine.evaluate(batch(), {.count = 1}).loss, 7 * expected, 1e-4);
}

// Holds many sums at once, where the model that trains has none.
Value with_many_terms(const Scope& /*unused*/, Value x) {
  std::vector<Value> terms = {x};
  for (int i = 0; i < 200; ++i) terms.push_back(activate(terms.back() + x, Activation::tanh));
  for (const Value& term : terms | std::views::reverse) x = x + term;
  return x;
}

TEST_F(EngineTest, EvaluatesAModelThatNeedsMoreMemoryThanTraining) {
  const ModelDefinition plain = model_with([](const Scope&, Value x) { return x; });
  const ModelDefinition large = model_with(with_many_terms);
  Job job = small_job();
  job.lazy = true;
  Engine engine(plain, job);
  engine.evaluate_as(large);
  EXPECT_NEAR(engine.evaluate(batch()).loss, Engine(large, job).step(batch()).loss, 1e-5);
  EXPECT_EQ(engine.step(batch()).grad_norm, Engine(plain, job).step(batch()).grad_norm);

  job.batch = 2000;
  job.seq = 50;
  job.micro_batch = job.batch;
  job.memory = Bytes{400} << 20;
  EXPECT_THAT([&] { Engine(plain, job).evaluate_as(large); }, refuses("more than 'memory'"));
}

TEST_F(EngineTest, RefusesToEvaluateAModelThatSplitsAWeightOtherwise) {
  const auto there_and_back = [](const char* middle) {
    return define_model([middle](const Scope& root) {
      const Words words(root / "words", {role::vocab, 11}, {"embed", 6}, {});
      const Value x = words.embed(input(root, "tokens"));
      const Value wide = linear(root / "up", x, {{middle, 4}}, Bias::no);
      return words.loss(root, linear(root / "down", wide, {x.dim(2)}, Bias::no));
    });
  };
  Engine split(there_and_back(role::mlp), small_job(1, 2));
  const double loss = split.evaluate(batch()).loss;
  EXPECT_THAT([&] { split.evaluate_as(there_and_back("plain")); }, refuses("another type, split"));
  EXPECT_EQ(split.evaluate(batch()).loss, loss);

  Engine whole(there_and_back(role::mlp), small_job());
  whole.evaluate_as(there_and_back("plain"));
  EXPECT_NEAR(whole.evaluate(batch()).loss, loss, 1e-6);
}

TEST_F(EngineTest, RefusesADamagedCheckpointAndKeepsItsWeights) {
  Engine engine(define_model(small_model), small_job(2));
  const Path moments = engine.save(folder) / "exp_avg.safetensors";
  std::string bytes = read_text(moments);
  bytes.back() ^= 1;
  write_text(moments, bytes);

  engine.step(batch());
  const Weights before = engine.weights();
  EXPECT_THAT([&] { engine.resume(folder); }, refuses("damaged"));
  EXPECT_EQ(engine.weights(), before);
}

TEST_F(EngineTest, ReadsTheWeightsThatItWroteAndLeavesOtherFiles) {
  put("notes.txt", "mine");
  put("model.safetensors.index.json", "{}");
  Engine trained(define_model(small_model), small_job(1, 2));
  trained.step(batch());
  trained.save_weights(folder);

  Engine loaded(define_model(small_model), small_job());
  loaded.load_weights(weights_in(folder, loaded.parameters()));
  EXPECT_EQ(loaded.weights(), trained.weights());
  EXPECT_EQ(names_in(folder), (Names{"model.safetensors", "notes.txt"}));
}

TEST_F(EngineTest, SavesTheConfigOfABuiltInModelUnlessTheFolderHasOne) {
  Engine engine({.config = tiny_gpt2}, small_job());
  engine.save_weights(folder, DType::bf16);
  EXPECT_THAT(read_text(folder / "config.json"),
              testing::AllOf(HasSubstr("GPT2LMHeadModel"), HasSubstr(R"("dtype": "bfloat16")"),
                             HasSubstr(R"("n_embd": 4)")));

  put("config.json", "mine");
  engine.save_weights(folder);
  EXPECT_EQ(read_text(folder / "config.json"), "mine");
}

TEST_F(EngineTest, LivesOnAfterBadInputAndAFailedSave) {
  Engine engine(define_model(small_model), small_job(2));
  const auto step_with = [&](void (*change)(MicroBatch&)) {
    return [&engine, change] {
      MicroBatch changed = batch();
      change(changed);
      engine.step(changed);
    };
  };
  EXPECT_THAT(step_with([](MicroBatch& b) { b.erase("tokens"); }), refuses("reads 'tokens'"));
  EXPECT_THAT(step_with([](MicroBatch& b) { b["tokens"].values[3] = 11; }), refuses("holds 11"));
  EXPECT_THAT(step_with([](MicroBatch& b) { b["labels"].values[3] = -1; }), refuses("holds -1"));
  EXPECT_THAT(step_with([](MicroBatch& b) { b["labels"].values.pop_back(); }), refuses("needs 15"));
  EXPECT_THAT(step_with([](MicroBatch& b) { b["labels"].shape = {5, 3}; }), refuses("'batch'"));
  EXPECT_THAT(step_with([](MicroBatch& b) { b["labels"].shape = {1, 15}; }), refuses("'seq'"));
  EXPECT_THAT([&] { engine.step(batch(), {.rate = 1e39}); }, refuses("rate"));
  EXPECT_THAT([&] { engine.step(batch(), {.count = -5}); }, refuses("count"));
  EXPECT_THAT([&] { engine.resume(folder); }, refuses("no checkpoint"));

  put("file", "");
  EXPECT_ANY_THROW(engine.save(folder / "file"));
  EXPECT_EQ(engine.steps(), 0);
  EXPECT_TRUE(engine.step(batch()).applied);
}

TEST_F(EngineTest, RefusesWeightsThatAreHalfLoaded) {
  Engine engine(define_model(small_model), small_job(2));
  const Weights before = engine.weights();
  engine.save(folder);
  const auto partial = [](const Parameter& parameter, std::int64_t, std::span<float>) {
    return parameter.name != "1.down.weight";
  };
  EXPECT_THAT([&] { engine.load_weights(partial); }, refuses("1.down.weight"));
  EXPECT_THAT([&] { engine.step(batch()); }, refuses("halfway"));
  EXPECT_THAT([&] { engine.save(folder); }, refuses("halfway"));

  engine.resume(folder);
  EXPECT_EQ(engine.weights(), before);
}

TEST_F(EngineTest, RefusesTheCheckpointOfALargerModelOrAnotherOptimizer) {
  Job plain = small_job();
  plain.optimizer = OptimizerKind::sgd;
  Engine(define_model(small_model), plain).save(folder);

  Engine with_moments(define_model(small_model), small_job());
  EXPECT_THAT([&] { with_moments.resume(folder); }, refuses("no moments"));
  Engine smaller(model_with([](const Scope&, Value x) { return x; }), plain);
  EXPECT_THAT([&] { smaller.resume(folder); }, refuses("which this model lacks"));
}

TEST_F(EngineTest, RefusesModelsThatAreMiswritten) {
  const auto with = [](Value (*layer)(const Scope&, Value)) {
    return [layer] { const Engine engine(model_with(layer), small_job()); };
  };
  EXPECT_THAT(with([](const Scope& s, Value x) { return x + s.matrix({x.dim(1)}, {x.dim(2)}); }),
              refuses("varies with the batch"));
  EXPECT_THAT(
      with([](const Scope& s, Value x) { return linear(s, x, {{role::mlp, 0}}, Bias::no); }),
      refuses("0 indices"));
  EXPECT_THAT(with([](const Scope& s, Value x) { return dropout(s, x, 1.5); }), refuses("is 1.5"));
  EXPECT_THAT(with([](const Scope& s, Value x) { return attention(s, x, x, x, x, {}); }),
              refuses("must be [batch"));
}

TEST_F(EngineTest, RefusesSpansBeyondTheirRow) {
  Engine engine({.config = tiny_gpt2}, small_job());
  MicroBatch wrong = batch();
  wrong["spans"].values[1] = 6;
  EXPECT_THAT([&] { engine.step(wrong); }, refuses("[0, 6)"));
  EXPECT_TRUE(engine.step(batch()).applied);
}

TEST_F(EngineTest, TakesTheJobOfAnother) {
  const Engine first(define_model(small_model), small_job(2));
  EXPECT_EQ(Engine(define_model(small_model), first.job()).job(), first.job());
}

TEST_F(EngineTest, RefusesSettingsThatItWouldIgnoreOrCannotUse) {
  const auto with = [](void (*change)(Job&)) {
    return [change] {
      Job job = small_job();
      change(job);
      const Engine engine(define_model(small_model), job);
    };
  };
  EXPECT_THAT(with([](Job& job) { job.warmup = 5; }), refuses("'warmup'"));
  EXPECT_THAT(with([](Job& job) { job.moments = DType::fp16; }), refuses("fp32, bf16"));
  EXPECT_THAT(with([](Job& job) { job.transport = TransportKind::mpi; }), refuses("'transport'"));
  EXPECT_THAT(with([](Job& job) { job.tp = 0; }), refuses("tp"));
  EXPECT_THAT(with([](Job& job) { job.seq.reset(); }), refuses("'seq'"));
}

TEST_F(EngineTest, UsesAParameterServerUnlessZeroLeavesItNothingToDo) {
  Job job = small_job(2);
  job.reduce = Reduction::parameter_server;
  EXPECT_EQ(Engine(define_model(small_model), job).job().servers, 1);

  job.zero = 1;
  EXPECT_THAT([&] { Engine(define_model(small_model), job); }, refuses("nothing to do"));
}

TEST_F(EngineTest, PlansForDevicesThatAreNotHere) {
  const PlanTexts plans = plan_model(define_model(small_model),
                                     {.batch = 64, .seq = 5, .cluster = {"4xH100"}, .dp = 4});
  EXPECT_THAT(plans.json, HasSubstr(R"("--dp","4")"));
  EXPECT_THAT(plans.table, HasSubstr("H100"));
}

}  // namespace
}  // namespace plait
