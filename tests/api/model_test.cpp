// Models of a program's own, in shapes that no built-in one has.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/plait.h"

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
  EXPECT_THAT([&] { first_step(layer, job); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr(part)));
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
  expect_refusal("make that its first dimension", fused, {.tp = 3});
  expect_refusal("another name", through({{{role::height, 6}}}), {.cp = 2});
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
  EXPECT_THAT([&] { engine.evaluate_as(back_by(true)); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("in another shape")));
}

}  // namespace
}  // namespace plait
