// GPT-2 (Radford et al., 2019).

#include <cmath>

#include "models/architectures.h"
#include "models/gpt.h"
#include "models/layers.h"
#include "models/settings.h"

namespace plait {
namespace {

struct Gpt2 {
  Dim vocab, positions, embed, heads, head_dim, mlp;
  std::int64_t layers = 0;
  Activation activation{};
  double eps = 0;
  double residual_deviation =
      0;  // of what adds to the stream, which so stays as large at any depth
  double embed_dropout = 0, attention_dropout = 0, residual_dropout = 0;
  bool scale_by_head = true, scale_by_layer = false;
};

Gpt2 read(const Config& config) {
  const Dim embed{"embed", config.first_of({"hidden_size", "n_embd"}).size(768)};
  const Dim heads{role::heads, config.first_of({"num_attention_heads", "n_head"}).size(12)};
  const Config positions = config.first_of({"max_position_embeddings", "n_positions"});
  const std::int64_t layers = read_layers(config.first_of({"num_hidden_layers", "n_layer"}), 12);
  return {
      .vocab = {role::vocab, config["vocab_size"].size(50257)},
      .positions = {"position", positions.size(1024)},
      .embed = embed,
      .heads = heads,
      .head_dim = divide_into_heads(embed, heads),
      .mlp = {role::mlp, config["n_inner"].size(4 * embed.size)},
      .layers = layers,
      .activation = read_activation(config["activation_function"], "gelu_new"),
      .eps = config["layer_norm_epsilon"].positive(1e-5),
      .residual_deviation = read_deviation(config) / std::sqrt(2 * layers),
      .embed_dropout = config["embd_pdrop"].rate(0.1),
      .attention_dropout = config["attn_pdrop"].rate(0.1),
      .residual_dropout = config["resid_pdrop"].rate(0.1),
      .scale_by_head = config["scale_attn_weights"].flag(true),
      .scale_by_layer = config["scale_attn_by_inverse_layer_idx"].flag(false),
  };
}

Value project(const Scope& s, Value x, const Gpt2& c) {
  return conv1d(s.with_deviation(c.residual_deviation) / "c_proj", x, {c.embed});
}

Value self_attention(const Scope& s, Value x, const Gpt2& c, std::int64_t layer) {
  double scale = c.scale_by_head ? score_scale(c.head_dim) : 1;
  if (c.scale_by_layer) scale /= static_cast<double>(layer + 1);

  const Values qkv = unstack(conv1d(s / "c_attn", x, {{"qkv", 3}, c.heads, c.head_dim}), 2);
  x = attention(s, qkv[0], qkv[1], qkv[2], spans(s, "spans"),
                {.scale = scale, .dropout = c.attention_dropout});
  return dropout(s / "resid_dropout", project(s, x, c), c.residual_dropout);
}

Value mlp(const Scope& s, Value x, const Gpt2& c) {
  x = activate(conv1d(s / "c_fc", x, {c.mlp}), c.activation);
  return dropout(s / "dropout", project(s, x, c), c.residual_dropout);
}

Value block(const Scope& s, Value x, const Gpt2& c, std::int64_t layer) {
  x = x + self_attention(s / "attn", layer_norm(s / "ln_1", x, c.eps), c, layer);
  return x + mlp(s / "mlp", layer_norm(s / "ln_2", x, c.eps), c);
}

}  // namespace

Model gpt2(const Scope& root, const Config& config) {
  const Gpt2 c = read(config);
  return gpt_decoder(root, config, read_architecture(config, "GPT2Model", {"GPT2LMHeadModel"}), c,
                     c.layers, block);
}

}  // namespace plait
