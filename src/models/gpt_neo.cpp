// GPT-Neo (Black et al., 2021): GPT-2 with local and global layers, and unscaled attention.

#include <vector>

#include "base/error.h"
#include "models/architectures.h"
#include "models/gpt.h"
#include "models/layers.h"
#include "models/settings.h"

namespace plait {
namespace {

struct GptNeo {
  Dim vocab, positions, embed, heads, head_dim, mlp;
  std::vector<std::int64_t> windows;  // for each layer; 0 in a global one
  Activation activation{};
  double eps = 0;
  double embed_dropout = 0, attention_dropout = 0, residual_dropout = 0;
};

// "attention_layers" lists each layer's kind. "attention_types" is its short form, such as
// [[["global", "local"], 12]], which is the default.
std::vector<std::int64_t> read_windows(const Config& config) {
  const std::int64_t layers = read_layers(config.first_of({"num_hidden_layers", "num_layers"}), 24);
  const std::int64_t window = config["window_size"].size(256);
  const Config list = config.first_of({"attention_layers", "attention_types"});

  std::vector<std::int64_t> windows;
  const auto append = [&](const Config& kinds) {
    for (const Config& kind : kinds.items()) {
      windows.push_back(read_window(kind, "global", "local", window));
    }
    if (windows.size() > most_layers) list.reject(text("that is over {} layers", most_layers));
  };

  if (config["attention_layers"].given()) {
    append(list);
  } else if (list.given()) {
    for (const Config& run : list.items()) {
      const std::vector<Config> parts = run.items();
      if (parts.size() != 2) run.reject("it must hold a list of kinds and a number of repeats");
      for (auto left = parts[1].integer(0, 0, most_layers); left > 0; --left) append(parts[0]);
    }
  } else {
    while (windows.size() < 24) windows.insert(windows.end(), {0, window});
  }
  require_layers(list, std::ssize(windows), layers);
  return windows;
}

GptNeo read(const Config& config) {
  const Dim embed{"embed", config["hidden_size"].size(2048)};
  const Dim heads{role::heads, config.first_of({"num_attention_heads", "num_heads"}).size(16)};
  return {
      .vocab = {role::vocab, config["vocab_size"].size(50257)},
      .positions = {"position", config["max_position_embeddings"].size(2048)},
      .embed = embed,
      .heads = heads,
      .head_dim = divide_into_heads(embed, heads),
      .mlp = {role::mlp, config["intermediate_size"].size(4 * embed.size)},
      .windows = read_windows(config),
      .activation = read_activation(config["activation_function"], "gelu_new"),
      .eps = config["layer_norm_epsilon"].positive(1e-5),
      .embed_dropout = config["embed_dropout"].rate(0),
      .attention_dropout = config["attention_dropout"].rate(0),
      .residual_dropout = config["resid_dropout"].rate(0),
  };
}

Value self_attention(const Scope& s, Value x, const GptNeo& c, std::int64_t window) {
  const Value query = linear(s / "q_proj", x, {c.heads, c.head_dim}, Bias::no);
  const Value key = linear(s / "k_proj", x, {c.heads, c.head_dim}, Bias::no);
  const Value value = linear(s / "v_proj", x, {c.heads, c.head_dim}, Bias::no);
  x = attention(s, query, key, value, spans(s, "spans"),
                {.window = window, .dropout = c.attention_dropout});
  x = linear(s / "out_proj", x, {c.embed}, Bias::yes);
  return dropout(s / "resid_dropout", x, c.residual_dropout);
}

Value mlp(const Scope& s, Value x, const GptNeo& c) {
  x = activate(linear(s / "c_fc", x, {c.mlp}, Bias::yes), c.activation);
  return dropout(s / "dropout", linear(s / "c_proj", x, {c.embed}, Bias::yes), c.residual_dropout);
}

Value block(const Scope& s, Value x, const GptNeo& c, std::int64_t layer) {
  const std::int64_t window = c.windows[layer];
  x = x + self_attention(s / "attn.attention", layer_norm(s / "ln_1", x, c.eps), c, window);
  return x + mlp(s / "mlp", layer_norm(s / "ln_2", x, c.eps), c);
}

}  // namespace

Model gpt_neo(const Scope& root, const Config& config) {
  const GptNeo c = read(config);
  return gpt_decoder(root, config, read_architecture(config, "GPTNeoModel", {"GPTNeoForCausalLM"}),
                     c, std::ssize(c.windows), block);
}

}  // namespace plait
