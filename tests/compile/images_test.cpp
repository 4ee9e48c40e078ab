// What the layouts of models of images hold and send.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile/compile.h"
#include "compile/placement.h"
#include "graph/image_ops.h"
#include "graph/share.h"
#include "graph/text.h"
#include "models/model.h"

namespace plait {
namespace {

constexpr std::string_view resnet_50 = R"({"model_type": "resnet", "image_size": 512})";

// The encoder and the decoder have 12 layers each, of about the same cost.
constexpr std::string_view llava = R"({
  "model_type": "llava", "image_token_index": 1, "vision_feature_layer": -1,
  "vision_config": {"image_size": 512, "patch_size": 32},
  "text_config": {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 12,
                  "num_attention_heads": 12, "vocab_size": 100}})";

Graph lowered(std::string_view config, const Mesh& mesh, const Training& training = {}) {
  const Graph model = build_model(config, {.batch = mesh.dp, .seq = 256, .training = training});
  return lower(model, {}, {.mesh = mesh});
}

Bytes bytes_of(const Graph& graph, ValueId id, const Mesh& mesh) {
  return buffer_bytes(graph.values[id].type, graph.values[id].layout, mesh, {});
}

TEST(Images, BandsExchangeOnlyTheirHalos) {
  const Mesh mesh{.cp = 4};
  const Graph graph = lowered(resnet_50, mesh);

  // The stem, its pooling and 16 blocks each read from two neighbours. All but the stem send
  // gradients back.
  EXPECT_EQ(std::ranges::count(graph.nodes, &op::shift, &Node::op), 2 * (18 + 17));
  for (const Node& node : graph.nodes) {
    const Shape& shape = graph.shape(node.inputs[0]);
    if (shape.size() != 4 || shape[1].name != role::height) continue;
    EXPECT_NE(node.op, &op::all_gather);
    EXPECT_TRUE(graph.values[node.inputs[0]].layout.split[1].has(Axis::cp)) << node.op->name;
    if (node.op == &op::shift) {
      EXPECT_LE(shape[1].size, 3 * mesh.cp);
    }
  }
  EXPECT_EQ(parse_graph(to_text(graph)), graph);
}

TEST(Images, TensorParallelismSplitsEveryConvolution) {
  const Mesh mesh{.tp = 4};
  const Graph graph = lowered(resnet_50, mesh);
  int convolutions = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != &op::convolution) continue;
    ++convolutions;
    for (const ValueId split : {node.inputs[1], node.outputs[0]}) {
      EXPECT_EQ(bytes_of(graph, split, mesh) * mesh.tp, bytes_of(graph, split, {}));
    }
  }
  EXPECT_EQ(convolutions, 53);
}

TEST(Images, OnlySynchronizedBatchNormTalksToOtherReplicas) {
  const auto gathers = [](const Training& training) {
    return std::ranges::count(lowered(resnet_50, {.dp = 2}, training).nodes, &op::all_gather,
                              &Node::op);
  };
  EXPECT_EQ(gathers({}), 0);
  EXPECT_EQ(gathers({.sync_batch_norm = true}), 2 * 53);
}

TEST(Images, AFrozenEncoderHasNoBackwardPassAndItsStageGetsMoreLayers) {
  EXPECT_NEAR(layers_of_stages(lowered(llava, {.pp = 2})).front(), 12, 1);

  // The encoder now costs as much as 4 trained layers, so half of the work is it and 4 more, after
  // the projector.
  const Graph graph = lowered(llava, {.pp = 2}, {.frozen = {"vision_tower"}});
  EXPECT_NEAR(layers_of_stages(graph).front(), 12 + 1 + 4, 1);
  for (const Node& node : graph.nodes) {
    if (node.block <= 12 && !is_per_step(node.phase)) {
      EXPECT_EQ(node.phase, Phase::forward);
    }
  }
}

}  // namespace
}  // namespace plait
