// Llama (Touvron et al., 2023), and the models that differ from it in a few details.

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "models/architectures.h"
#include "models/layers.h"
#include "models/rotary.h"
#include "models/settings.h"

namespace plait {
namespace {

// What sets one member of the family apart. The sizes are its defaults, for a config without them.
struct Variant {
  std::string_view name;
  std::int64_t vocab = 0, mlp = 0, positions = 0;
  std::int64_t kv_heads = 0, head_dim = 0;  // 0 if they follow from the heads
  Bias qkv_bias = Bias::no, output_bias = Bias::no, mlp_bias = Bias::no;
  bool head_norms = false;            // on each query and key
  std::vector<std::int64_t> windows;  // for each layer; 0 in one that sees all keys
};

struct Llama {
  Variant variant;
  Dim vocab, embed, heads, kv_heads, head_dim, mlp;
  std::int64_t positions = 0;
  Rotary rotary;
  Activation activation{};
  double eps = 0;
  double attention_dropout = 0;
};

std::int64_t read_sliding_window(const Config& config) {
  const Config window = config["sliding_window"];
  return window.size(window.missing() ? 4096 : 0);
}

std::vector<std::int64_t> same_windows(const Config& config, std::int64_t window) {
  return std::vector<std::int64_t>(read_layers(config["num_hidden_layers"], 32), window);
}

// The layers that "layer_types" marks have the window, or else all but the first `full_layers`.
std::vector<std::int64_t> read_windows(const Config& config, std::int64_t window,
                                       std::int64_t full_layers) {
  std::vector<std::int64_t> windows = same_windows(config, window);
  std::fill_n(windows.begin(), std::min<std::int64_t>(full_layers, std::ssize(windows)), 0);

  if (const Config list = config["layer_types"]; list.given()) {
    const std::vector<Config> kinds = list.items();
    require_layers(list, std::ssize(kinds), std::ssize(windows));
    std::ranges::transform(kinds, windows.begin(), [&](const Config& kind) {
      return read_window(kind, "full_attention", "sliding_attention", window);
    });
  }
  return windows;
}

std::vector<std::int64_t> read_qwen_windows(const Config& config) {
  const bool sliding = config["use_sliding_window"].flag(false);
  return read_windows(config, sliding ? read_sliding_window(config) : 0,
                      config["max_window_layers"].integer(28, 0, Config::largest));
}

Dim read_kv_heads(const Config& setting, const Dim& heads, std::int64_t fallback) {
  const std::int64_t size = setting.size(setting.missing() && fallback > 0 ? fallback : heads.size);
  if (heads.size % size != 0) {
    setting.reject(text("{} KV heads do not divide the {} attention heads", size, heads.size));
  }
  return size == heads.size ? heads : Dim{role::kv_heads, size, heads.size / size};
}

Llama read(const Config& config, const Variant& variant) {
  const Dim embed{"embed", config["hidden_size"].size(4096)};
  const Dim heads{role::heads, config["num_attention_heads"].size(32)};
  const std::int64_t head_size = config["head_dim"].size(variant.head_dim);
  const Dim head_dim = head_size > 0 ? Dim{"head_dim", head_size} : divide_into_heads(embed, heads);
  const std::int64_t positions = config["max_position_embeddings"].size(variant.positions);
  return {
      .variant = variant,
      .vocab = {role::vocab, config["vocab_size"].size(variant.vocab)},
      .embed = embed,
      .heads = heads,
      .kv_heads = read_kv_heads(config["num_key_value_heads"], heads, variant.kv_heads),
      .head_dim = head_dim,
      .mlp = {role::mlp, config["intermediate_size"].size(variant.mlp)},
      .positions = positions,
      .rotary = read_rotary(config, head_dim.size, positions),
      .activation = read_activation(config["hidden_act"], "silu"),
      .eps = config["rms_norm_eps"].positive(1e-6),
      .attention_dropout = config["attention_dropout"].rate(0),
  };
}

Value self_attention(const Scope& s, Value x, const Llama& c, std::int64_t window) {
  Value query = linear(s / "q_proj", x, {c.heads, c.head_dim}, c.variant.qkv_bias);
  Value key = linear(s / "k_proj", x, {c.kv_heads, c.head_dim}, c.variant.qkv_bias);
  const Value value = linear(s / "v_proj", x, {c.kv_heads, c.head_dim}, c.variant.qkv_bias);
  if (c.variant.head_norms) {
    query = rms_norm(s / "q_norm", query, c.eps);
    key = rms_norm(s / "k_norm", key, c.eps);
  }
  query = rope(query, input(s, "positions"), c.rotary);
  key = rope(key, input(s, "positions"), c.rotary);

  x = attention(
      s, query, key, value, spans(s, "spans"),
      {.scale = score_scale(c.head_dim), .window = window, .dropout = c.attention_dropout});
  return linear(s / "o_proj", x, {c.embed}, c.variant.output_bias);
}

Value gated_mlp(const Scope& s, Value x, const Llama& c) {
  const Value gates = linear(s / "gate_proj", x, {c.mlp}, c.variant.mlp_bias);
  x = gate(gates, linear(s / "up_proj", x, {c.mlp}, c.variant.mlp_bias), c.activation);
  return linear(s / "down_proj", x, {c.embed}, c.variant.mlp_bias);
}

Value block(const Scope& s, Value x, const Llama& c, std::int64_t window) {
  x = x + self_attention(s / "self_attn", rms_norm(s / "input_layernorm", x, c.eps), c, window);
  return x + gated_mlp(s / "mlp", rms_norm(s / "post_attention_layernorm", x, c.eps), c);
}

Model decoder(const Scope& root, const Config& config, const Variant& variant) {
  const Llama c = read(config, variant);
  const std::int64_t padding_row = read_padding_row(config, c.vocab, -1);
  const ModelFacts facts{
      .architecture = read_architecture(config, text("{}Model", variant.name),
                                        {text("{}ForCausalLM", variant.name)}),
      .base_prefix = "model.",
      .vocab = c.vocab.size,
      .max_length = c.positions,
      .pad_token = std::max<std::int64_t>(padding_row, 0),
  };
  const Scope model = root.with_deviation(read_deviation(config));
  const Scope s = model / "model";

  const Words words(s / "embed_tokens", c.vocab, c.embed,
                    {.head = (model / "lm_head.weight").name(),
                     .tied = read_tied(config, false),
                     .padding_row = padding_row});
  Value x = words.embed(input(s, "tokens"));

  for (std::int64_t layer = 0; layer < std::ssize(variant.windows); ++layer) {
    s.builder().next_block();
    x = block(s / "layers" / layer, x, c, variant.windows[layer]);
  }

  s.builder().next_block();
  return {facts, words.loss(model, rms_norm(s / "norm", x, c.eps))};
}

}  // namespace

Model llama(const Scope& root, const Config& config) {
  const Bias attention_bias = read_bias(config["attention_bias"], false);
  return decoder(root, config,
                 {.name = "Llama",
                  .vocab = 32000,
                  .mlp = 11008,
                  .positions = 2048,
                  .qkv_bias = attention_bias,
                  .output_bias = attention_bias,
                  .mlp_bias = read_bias(config["mlp_bias"], false),
                  .windows = same_windows(config, 0)});
}

Model mistral(const Scope& root, const Config& config) {
  return decoder(root, config,
                 {.name = "Mistral",
                  .vocab = 32000,
                  .mlp = 14336,
                  .positions = 131072,
                  .kv_heads = 8,
                  .windows = read_windows(config, read_sliding_window(config), 0)});
}

Model qwen2(const Scope& root, const Config& config) {
  return decoder(root, config,
                 {.name = "Qwen2",
                  .vocab = 151936,
                  .mlp = 22016,
                  .positions = 32768,
                  .kv_heads = 32,
                  .qkv_bias = Bias::yes,
                  .windows = read_qwen_windows(config)});
}

Model qwen3(const Scope& root, const Config& config) {
  const Bias attention_bias = read_bias(config["attention_bias"], false);
  return decoder(root, config,
                 {.name = "Qwen3",
                  .vocab = 151936,
                  .mlp = 22016,
                  .positions = 32768,
                  .kv_heads = 32,
                  .head_dim = 128,
                  .qkv_bias = attention_bias,
                  .output_bias = attention_bias,
                  .head_norms = true,
                  .windows = read_qwen_windows(config)});
}

}  // namespace plait
