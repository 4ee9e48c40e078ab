#include "graph/text.h"

#include <gtest/gtest.h>

#include "graph/ops.h"
#include "support/messages.h"

namespace plait {
namespace {

TEST(GraphText, PrintsWhatTheBuilderBuilt) {
  Builder builder;
  const Value tokens = builder.input("tokens", {DType::int64, {{role::batch, 2}, {role::seq, 3}}});
  const Value table = builder.parameter({.name = "wte", .aliases = {"head"}},
                                        {DType::bf16, {{role::vocab, 7}, {"embed", 4}}});
  const Value x = embedding(tokens, table);
  activate(x, Activation::relu);  // nothing needs this
  builder.next_block();
  const Graph graph = builder.finish({{"y", matmul(x * 2.0, table, {.transpose_b = true})}});

  EXPECT_EQ(to_text(graph), R"(parameter "wte" [7 4] init(0 0 -1) alias("head")
value %0 int64[batch=2 seq=3] "tokens"
value %1 bf16[vocab=7 embed=4] "weight" run of(0)
forward block(0):
  0: %2 bf16[batch=2 seq=3 embed=4] = embedding(%0 %1) {padding_row=-1}
forward block(1):
  1: %3 bf16[batch=2 seq=3 embed=4] = scale(%2) {factor=2.0}
  2: %4 bf16[batch=2 seq=3 vocab=7] = matmul(%3 %1) {depth=1 transpose_b=true}
result "y" %4
)");
  EXPECT_EQ(parse_graph(to_text(graph)), graph);
}

TEST(GraphText, NamesTheLineOfAMistake) {
  const auto error = [](std::string_view text) {
    return message_of<InputError>([&] { parse_graph(text); });
  };
  EXPECT_EQ(error("value %0 fp32[] \"x\"\n0: %1 fp32[] = frobnicate(%0)"),
            "line 2: expected an op, but found 'frobnicate'");
  EXPECT_EQ(error("0: %1 fp32[] = copy(%0)"),
            "line 1: expected a value that is declared, but found '0'");
  EXPECT_EQ(error("value %0 fp32[seq=4@xp]"), "line 1: expected an axis, but found 'xp'");
  EXPECT_EQ(error("value %0 fp32[seq=4"), "line 1: expected a word, but found the end");
}

TEST(Builder, RefusesOperandsThatDoNotFit) {
  Builder builder;
  const Value a = builder.input("a", {DType::fp32, {{role::seq, 3}, {"embed", 4}}});
  const Value b = builder.input("b", {DType::fp32, {{role::mlp, 4}, {"embed", 3}}});
  EXPECT_TRUE(mentions(message_of<RunError>([&] { matmul(a, b); }), "matmul: "));
  EXPECT_TRUE(mentions(message_of<RunError>([&] { a + b; }), "add: "));
}

}  // namespace
}  // namespace plait
