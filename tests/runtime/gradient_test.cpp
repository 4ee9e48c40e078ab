// Every op's gradient against finite differences.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/op.h"
#include "graph/ops.h"
#include "runtime/experiment.h"
#include "runtime/initialize.h"

namespace plait {
namespace {

const Dim embed{"embed", 6};
const Dim mlp{role::mlp, 5};
const Dim heads{role::heads, 4};
const Dim kv_heads{role::kv_heads, 2, 2};
const Dim head_dim{"head_dim", 4};

// Gives each op operands that are looked up from parameters of their own.
class Bench {
 public:
  Bench(std::int64_t batch, std::int64_t seq) : rows_{{role::batch, batch}, {role::seq, seq}} {}

  Value weight(const Shape& shape) {
    return builder_.parameter({.name = "p" + std::to_string(parameters_++)}, {.shape = shape});
  }

  Value input(const std::string& name, const Shape& rest = {}) {
    return builder_.input(name, {DType::int64, rows_ + rest});
  }

  Value noise() { return builder_.input("noise", {DType::int64, {rows_[0]}}); }
  Value x() { return embedding(input("tokens"), weight({{role::vocab, 7}, embed})); }
  Value x(const Shape& features) { return matmul(x(), weight(Shape{embed} + features)) * 3; }

  Value attend(const AttentionOptions& options) {
    return attention(x({heads, head_dim}), x({kv_heads, head_dim}), x({kv_heads, head_dim}),
                     input("spans", {{"bound", 2}}), noise(), options);
  }

  Graph finish(Value y) {
    const Shape shape = y.shape();
    const Shape features(shape.begin() + 2, shape.end());
    y = matmul(y, weight(features + Shape{embed}), {.depth = static_cast<int>(features.size())});
    const Dim vocab{role::vocab, 7};
    const Value loss = head_loss(y * 3, weight({vocab, embed}), weight({vocab}), input("labels"));
    return builder_.finish({{"loss", loss}});
  }

 private:
  Builder builder_;
  Shape rows_;
  int parameters_ = 0;
};

const Op& op_named(std::string_view name) {
  const Ops ops = all_ops();
  return **std::ranges::find(ops, name, &Op::name);
}

using Layer = std::function<Value(Bench&)>;

std::map<std::string, Layer> layers() {
  std::map<std::string, Layer> all = {
      {"add", [](Bench& b) { return b.x() + b.x() + b.weight({embed}); }},
      {"add_to_itself",
       [](Bench& b) {
         const Value x = b.x();
         return x + x;
       }},
      {"matmul_transpose_b",
       [](Bench& b) {
         return matmul(b.x(), b.weight({heads, mlp, embed}), {.transpose_b = true});
       }},
      {"matmul_transpose_a",
       [](Bench& b) {
         return matmul(
             b.x(), matmul(b.weight({mlp, embed}), b.weight({mlp, heads}), {.transpose_a = true}));
       }},
      {"matmul_transpose_both",
       [](Bench& b) {
         return matmul(b.x(), matmul(b.weight({mlp, embed}), b.weight({heads, mlp}),
                                     {.transpose_a = true, .transpose_b = true}));
       }},
      {"unstack",
       [](Bench& b) {
         const Values halves = unstack(b.x({{"pair", 2}, mlp}), 2);
         return gate(halves[0], halves[1], Activation::silu);
       }},
      {"layer_norm",
       [](Bench& b) { return layer_norm(b.x(), b.weight({embed}), b.weight({embed}), 0.01); }},
      {"rms_norm", [](Bench& b) { return rms_norm(b.x({heads, mlp}), b.weight({mlp}), 0.01); }},
      {"dropout", [](Bench& b) { return dropout(b.x(), b.noise(), 0.4, "test"); }},
      {"nested_dropout",
       [](Bench& b) {
         const Value x = b.x({heads, mlp});
         return x.builder().emit(op_named("nested_dropout"),
                                 {{"rate", 0.4}, {"salt", std::int64_t{1}}}, {x, b.noise()},
                                 {x.type()})[0];
       }},
      {"rope",
       [](Bench& b) {
         return rope(b.x({heads, head_dim}), b.input("positions"), {{1, 0.3}, 1.2});
       }},
      {"attention", [](Bench& b) { return b.attend({.scale = 0.7}); }},
      {"attention_window", [](Bench& b) { return b.attend({.window = 3}); }},
      {"attention_dropout", [](Bench& b) { return b.attend({.dropout = 0.3, .name = "test"}); }},
      {"attention_bias",
       [](Bench& b) {
         return b.attend(
             {.causal = false, .bias = RelativeBias{b.weight({{"bucket", 8}, heads}), 9}});
       }},
  };
  for (const Activation kind : {Activation::gelu, Activation::gelu_tanh, Activation::relu,
                                Activation::silu, Activation::tanh}) {
    const std::string number = std::to_string(static_cast<int>(kind));
    all["activate_" + number] = [=](Bench& b) { return activate(b.x() * 4, kind); };
    all["gate_" + number] = [=](Bench& b) { return gate(b.x() * 4, b.x(), kind); };
  }
  return all;
}

Experiment experiment_on(const Layer& layer) {
  const auto model = [=](std::int64_t batch, std::int64_t seq) {
    Bench bench(batch, seq);
    return bench.finish(layer(bench));
  };
  return {.model = model, .ids = 7, .classes = 7, .seed = 5, .rows = 4};
}

// Along a random direction in one parameter, the loss's slope must be the gradient's component.
void expect_slopes(Experiment experiment) {
  constexpr double step = 2e-3;
  const Outcome centre = run(experiment);

  for (const auto& [name, gradient] : centre.gradients()) {
    std::vector<float> direction(gradient.size());
    initialize({.name = name, .initializer = {.deviation = 1}}, 1, 0, direction);

    const auto loss_at = [&](double distance) {
      experiment.state = {{"weight", centre.state.at("weight")}};
      std::vector<float>& weight = experiment.state["weight"][name];
      for (std::size_t i = 0; i < weight.size(); ++i) weight[i] += distance * direction[i];
      return run(experiment).steps[0].loss;
    };

    double slope = 0;
    double squares = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      slope += gradient[i] * direction[i];
      squares += gradient[i] * gradient[i];
    }
    // The second term is fp32's rounding of the two losses, divided by the step.
    const double tolerance = (5e-3 * std::sqrt(squares)) + (2e-7 * centre.steps[0].loss / step);
    EXPECT_GT(std::sqrt(squares), 10 * tolerance) << name << " is too flat to test";
    EXPECT_NEAR((loss_at(step) - loss_at(-step)) / (2 * step), slope, tolerance) << name;
  }
}

TEST(Gradients, MatchFiniteDifferences) {
  for (const auto& [name, layer] : layers()) {
    SCOPED_TRACE(name);
    expect_slopes(experiment_on(layer));
  }
}

TEST(Gradients, MatchFiniteDifferencesWithASplitVocabulary) {
  Experiment experiment = experiment_on([](Bench& b) { return b.x(); });
  experiment.strategy.mesh.tp = 2;
  expect_slopes(experiment);
}

TEST(Gradients, EveryRuleIsAmongTheCases) {
  std::set<const Op*> tested = {&op::cross_entropy};  // by the split vocabulary
  for (const auto& [name, layer] : layers()) {
    for (const Node& node : experiment_on(layer).model(1, 1).nodes) tested.insert(node.op);
  }
  // test_vision.py and test_llava.py compare these with PyTorch's autograd.
  for (const Ops& ops : {convolution_ops(), batch_norm_ops(), patch_ops(), Ops{&op::shift}}) {
    tested.insert(ops.begin(), ops.end());
  }
  // So do the tests in tests/importing, for the ops that only an imported graph has.
  for (const char* name : {"aten", "aten_product", "sum_loss"}) tested.insert(&op_named(name));
  for (const Op* op : all_ops()) {
    EXPECT_TRUE(op->gradient == nullptr || tested.contains(op)) << op->name;
  }
}

}  // namespace
}  // namespace plait
