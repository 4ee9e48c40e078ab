// The Vision Transformer (Dosovitskiy et al., 2021).

#include "models/architectures.h"
#include "models/image_layers.h"
#include "models/settings.h"

namespace plait {
namespace {

constexpr Encoder::Names names = {.first_norm = "layernorm_before",
                                  .query = "attention.attention.query",
                                  .key = "attention.attention.key",
                                  .value = "attention.attention.value",
                                  .output = "attention.output.dense",
                                  .second_norm = "layernorm_after",
                                  .up = "intermediate.dense",
                                  .down = "output.dense"};

Encoder read(const Config& config) {
  Encoder c = read_encoder(
      config, names, {.patch = 16, .activation = "gelu", .eps = 1e-12, .reads_head_dim = true});
  c.qkv_bias = read_bias(config["qkv_bias"], true);
  c.hidden_dropout = config["hidden_dropout_prob"].rate(0);
  c.attention_dropout = config["attention_probs_dropout_prob"].rate(0);
  return c;
}

Value embeddings(const Scope& s, const Encoder& c) {
  const Value patches = embed_patches(s / "patch_embeddings.projection", c, Bias::yes);
  const Value x = as_tokens(patches, (s / "cls_token").tensor({{}, {}, {c.embed}}));
  const Value table =
      (s / "position_embeddings").tensor({{}, {{"position", c.image.patches}}, {c.embed}});
  return dropout(s / "dropout", add_positions(x, table), c.hidden_dropout.value());
}

}  // namespace

Model vit(const Scope& root, const Config& config) {
  const Encoder c = read(config);
  const Scope model = root.with_deviation(read_deviation(config));
  const Scope s = model / "vit";
  const ModelFacts facts = classifier_facts(config, "ViT", s, c.image);

  Value x = embeddings(s / "embeddings", c);
  for (std::int64_t layer = 0; layer < c.layers; ++layer) {
    s.builder().next_block();
    x = encoder_block(s / "encoder.layer" / layer, x, c);
  }

  s.builder().next_block();
  x = layer_norm(s / "layernorm", take(x, one_for_each_image(s, "places")), c.eps);
  const Value loss = image_class_loss(model / "classifier", x, facts.classes);

  add_aliases(s.builder(), {{"encoder.layer.", "layers."},
                            {"attention.query", "q_proj"},
                            {"attention.key", "k_proj"},
                            {"attention.value", "v_proj"},
                            {"attention.output.dense", "attention.o_proj"},
                            {"intermediate.dense", "mlp.fc1"},
                            {"output.dense", "mlp.fc2"}});
  return {facts, loss};
}

}  // namespace plait
