// Models of a program's own, in shapes that no built-in one has.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/plait.h"
#include "api/refuses.h"

namespace plait {
namespace {

using Layer = std::function<Value(const Scope&, Value)>;

Dim embed() { return {"embed", 8}; }

ModelDefinition model_with(const Layer& layer) {
  return define_model([layer](const Scope& scope) {
    const Scope root = scope.with_deviation(0.3);
    const Words words(root / "words", {role::vocab, 11}, embed(), {});
    return words.loss(root, layer(root / "layer", words.embed(input(root, "tokens"))));
  });
}

// Linear layers that have these outputs, and one that leads back.
Layer through(const std::vector<Shape>& outputs) {
  return [outputs](const Scope& s, Value x) {
    for (int index = 0; const Shape& out : outputs) {
      x = activate(linear(s / index++, x, out, Bias::yes), Activation::gelu);
    }
    return linear(s / "back", x, {embed()}, Bias::no);
  };
}

Job sized(Job job) {
  job.batch = 2;
  job.seq = 8;
  job.device = DeviceKind::cpu;
  job.threads = 1;
  return job;
}

Step first_step(const Layer& layer, const Job& job = {}) {
  const std::vector<std::vector<std::int32_t>> rows = {{1, 2, 3, 4, 5, 1, 2, 3}, {5, 3, 2, 10}};
  return Engine(model_with(layer), sized(job)).step(next_token_batch(rows));
}

void expect_refusal(const std::string& part, const Layer& layer, const Job& job = {}) {
  EXPECT_THAT([&] { first_step(layer, job); }, refuses(part));
}

TEST(OwnModel, TilesOfALayerBetweenTwoSplitDimensionsChangeNothing) {
  const Dim mlp{role::mlp, 17};
  const Dim heads{role::heads, 5};
  for (const Shape& second : {Shape{mlp}, Shape{heads, {"d", 4}}, Shape{heads, {"d", 20}}}) {
    const Layer layer = through({{mlp}, second, {mlp}});
    const Step expected = first_step(layer);
    const Step actual = first_step(layer, {.lazy = true, .tp = 2, .tile = 2});
    EXPECT_NEAR(actual.loss, expected.loss, 1e-5 * expected.loss);
    EXPECT_NEAR(actual.grad_norm, expected.grad_norm, 1e-5 * expected.grad_norm);
  }
}

TEST(OwnModel, IsRefusedALayoutThatCannotSplitOneOfItsWeights) {
  const Layer fused = through({{{"kv", 2}, {role::kv_heads, 2, 3}, {"d", 4}}});
  EXPECT_NEAR(first_step(fused, {.tp = 2}).grad_norm, first_step(fused).grad_norm, 1e-5);
  expect_refusal("the first dimension of 'layer.0.weight'", fused, {.tp = 3});
  const Layer summed = [](const Scope& s, Value x) {
    return conv1d(s / "down", linear(s / "up", x, {{role::kv_heads, 3, 2}}, Bias::no), {embed()});
  };
  expect_refusal("let no matmul mix them", summed, {.tp = 2});
  expect_refusal("call them kv_heads", through({{{"kv", 1, 2}}}), {.tp = 2});
  expect_refusal("another name", through({{{role::height, 6}}}), {.cp = 2});
}

TEST(OwnModel, GetsOnlyALayoutThatHasTheTilesItAsksFor) {
  const ModelDefinition model = define_model([](const Scope& root) {
    const Words words(root / "words", {role::vocab, 11}, {role::mlp, 8}, {});
    return words.loss(root, words.embed(input(root, "tokens")));
  });
  EXPECT_EQ(Engine(model, sized({.devices = 2, .tile = 2})).job().tp, 1);
}

// Each reads a weight through ops that are meant for activations.
std::vector<Layer> with_computed_weights() {
  const auto square = [](const Scope& s) { return s.matrix({embed()}, {embed()}); };
  return {[=](const Scope& s, Value x) { return matmul(x, square(s) * 0.5); },
          [=](const Scope& s, Value x) { return matmul(x, activate(square(s), Activation::tanh)); },
          [=](const Scope& s, Value x) {
            s.builder().next_block();
            const Value y = matmul(x, square(s / "w") + ((s / "b").vector({embed()}, 1) * 0.5));
            s.builder().next_block();
            return y;
          },
          [=](const Scope& s, Value x) {
            const Value table = matmul((s / "a").matrix({{"rows", 8}}, {embed()}), square(s / "b"));
            return x + embedding(input(s, "positions"), table);
          },
          [=](const Scope& s, Value x) {
            const Value weight = s.vector({embed()}, 1) * 2;
            return rms_norm(x + weight, weight, 1e-5);
          }};
}

TEST(OwnModel, MayComputeItsWeightsInSixteenBits) {
  for (const Layer& layer : with_computed_weights()) {
    const double expected = first_step(layer).grad_norm;
    EXPECT_NEAR(first_step(layer, {.precision = DType::bf16}).grad_norm, expected, 0.02 * expected);
  }
}

TEST(OwnModel, MayAddToAWeightUnderTheZeroBubbleSchedule) {
  const Layer layer = with_computed_weights()[2];
  const Job pipeline{.pp = 2, .schedule = ScheduleName::zero_bubble};
  EXPECT_NEAR(first_step(layer, pipeline).grad_norm, first_step(layer).grad_norm, 1e-5);
}

TEST(OwnModel, IsRefusedMicroBatchesIfItMixesRows) {
  const Layer gram = [](const Scope&, Value x) {
    return matmul(x, matmul(x, x, {.depth = 2, .transpose_a = true}));
  };
  EXPECT_NEAR(first_step(gram, {.dp = 2}).loss, first_step(gram).loss, 1e-5);
  expect_refusal("rows depend on each other", gram, {.micro_batch = 1});
}

TEST(OwnModel, ThatPairsItsRowsTakesThemAllAtOnceAndInEqualShares) {
  Engine engine(model_with([](const Scope&, Value x) {
                  return matmul(matmul(x, x, {.transpose_b = true}), x, {.depth = 2});
                }),
                sized({.dp = 2}));
  const auto batch = [](std::size_t rows) {
    return next_token_batch(std::vector(rows, std::vector<std::int32_t>{1, 2, 3}));
  };
  EXPECT_THAT([&] { engine.step(batch(1)); }, refuses("need equally many"));
  EXPECT_THAT([&] { engine.evaluate(batch(4)); }, refuses("takes 1 to 2"));
  EXPECT_TRUE(engine.step(batch(2)).applied);
}

TEST(OwnModel, IsRefusedTwoLengthsThatItTakesForOne) {
  Engine engine(model_with([](const Scope& s, Value) {
                  const Value table = s.matrix({{"rows", 11}}, {embed()});
                  return embedding(input(s, "other", role::source), table);
                }),
                sized({}));
  MicroBatch batch = next_token_batch(std::vector<std::vector<std::int32_t>>{{1, 2, 3}});
  batch["other"] = batch["tokens"];
  EXPECT_TRUE(engine.step(batch).applied);
  batch["other"] = {.shape = {1, 2}, .values = {1, 2}};
  EXPECT_THAT([&] { engine.step(batch); }, refuses("for one length"));
}

TEST(OwnModel, IsRefusedOperandsOfOtherSizes) {
  expect_refusal("operand 3 of layer_norm is [embed 3]", [](const Scope& s, Value x) {
    return layer_norm(x, (s / "w").vector({embed()}, 1), (s / "b").vector({{"embed", 3}}, 0), 1e-5);
  });
  expect_refusal("[d 4] must match an earlier operand's [d 8]", [](const Scope& s, Value x) {
    const Value query = linear(s / "q", x, {{role::heads, 2}, {"d", 8}}, Bias::no);
    const Value key = linear(s / "k", x, {{role::kv_heads, 2}, {"d", 4}}, Bias::no);
    return through({})(s, attention(s, query, key, key, spans(s, "spans"), {}));
  });
  expect_refusal("operand 2 of dropout", [](const Scope& s, Value x) {
    const Value up = dropout(s, (s / "up").matrix({{"narrow", 2}}, {embed()}), 0.5);
    return through({})(s, matmul(x, up, {.transpose_b = true}));
  });
  expect_refusal("0 readers", through({{{role::mlp, 4, 0}}}));
}

TEST(OwnModel, IsRefusedOperandsOfOtherRanksOrTypes) {
  expect_refusal("must have 4 dimensions", [](const Scope& s, Value x) {
    return rope(x, input(s, "positions"), {.frequencies = {1, 1, 1, 1}});
  });
  expect_refusal("must have 3 dimensions", [](const Scope& s, Value x) {
    return linear(s, x, {{"two", 2}, embed()}, Bias::no);
  });
  expect_refusal("has no dimension -5", [](const Scope&, Value x) { return unstack(x, -5)[0]; });
  expect_refusal("must begin with [batch, seq]",
                 [](const Scope& s, Value) { return through({})(s, s.vector({embed()}, 1)); });
  expect_refusal("must not hold integers",
                 [](const Scope& s, Value) { return through({})(s, input(s, "tokens")); });
}

TEST(OwnModel, IsRefusedAWeightThatItsLossIgnores) {
  expect_refusal("does not depend on", [](const Scope& s, Value x) {
    through({})(s, x);
    return x;
  });
}

TEST(OwnModel, EvaluatesNoOtherWithAWeightInAnotherShape) {
  const auto back_by = [](bool transposed) {
    return model_with([transposed](const Scope& s, Value x) {
      const Shape hidden = {{"hidden", 6}};
      const Value back = transposed ? s.matrix({embed()}, hidden) : s.matrix(hidden, {embed()});
      return matmul(linear(s, x, hidden, Bias::no), back, {.transpose_b = transposed});
    });
  };
  Engine engine(back_by(false), sized({}));
  EXPECT_THAT([&] { engine.evaluate_as(back_by(true)); }, refuses("in another shape"));
}

}  // namespace
}  // namespace plait
