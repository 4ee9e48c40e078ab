// T5 (Raffel et al., 2020), and version 1.1, on which Flan-T5 is built.

#include <cmath>

#include "models/architectures.h"
#include "models/layers.h"
#include "models/settings.h"

namespace plait {
namespace {

struct T5 {
  Dim vocab, embed, heads, head_dim, mlp, buckets;
  std::int64_t encoder_layers = 0, decoder_layers = 0;
  std::int64_t max_distance = 0;
  Activation activation{};
  bool gated = false;
  double eps = 0;
  double dropout = 0;
  double initial_scale = 1;
};

// "feed_forward_proj" is an activation, with "gated-" before it or not. transformers derives two
// other keys from it and saves them, and they then decide.
void read_feed_forward(const Config& config, T5& c) {
  constexpr std::string_view gated = "gated-";
  const Config setting = config["feed_forward_proj"];
  std::string name = setting.word("relu");
  c.gated = config["is_gated_act"].flag(name.starts_with(gated));

  if (name == "gated-gelu") name = "gelu_new";
  if (name.starts_with(gated)) name.erase(0, gated.size());
  const Config derived = config["dense_act_fn"];
  c.activation = find_activation(derived.word(name), derived.given() ? derived : setting);
}

T5 read(const Config& config) {
  const std::int64_t layers = read_layers(config.first_of({"num_hidden_layers", "num_layers"}), 6);
  const Config buckets = config["relative_attention_num_buckets"];
  const Config max_distance = config["relative_attention_max_distance"];
  T5 c{
      .vocab = {role::vocab, config["vocab_size"].size(32128)},
      .embed = {"embed", config.first_of({"hidden_size", "d_model"}).size(512)},
      .heads = {role::heads, config.first_of({"num_attention_heads", "num_heads"}).size(8)},
      .head_dim = {"head_dim", config.first_of({"head_dim", "d_kv"}).size(64)},
      .mlp = {role::mlp, config["d_ff"].size(2048)},
      .buckets = {"bucket", buckets.integer(32, 4, Config::largest)},
      .encoder_layers = layers,
      .decoder_layers = read_layers(config["num_decoder_layers"], layers),
      .max_distance = max_distance.size(128),
      .eps = config["layer_norm_epsilon"].positive(1e-6),
      .dropout = config["dropout_rate"].rate(0.1),
      .initial_scale = config["initializer_factor"].positive(1),
  };
  if (c.max_distance <= c.buckets.size / 2) {
    max_distance.reject("it must be more than half of \"relative_attention_num_buckets\"");
  }
  read_feed_forward(config, c);
  return c;
}

// A matrix starts with the variance 1 / fan_in.
Scope with_fan_in(const Scope& s, const Shape& fan_in, const T5& c) {
  return s.with_deviation(c.initial_scale / std::sqrt(element_count(fan_in)));
}

Value project(const Scope& s, Value x, const Shape& fan_in, const Shape& out, const T5& c) {
  return linear(with_fan_in(s, fan_in, c), x, out, Bias::no);
}

Value norm(const Scope& s, Value x, const T5& c) { return rms_norm(s, x, c.eps, c.initial_scale); }

// The scores are not scaled. The queries' weights start smaller instead.
Value attend(const Scope& s, Value x, Value context, Value spans, const T5& c,
             AttentionOptions options) {
  const Shape heads{c.heads, c.head_dim};
  const Value query = project(s / "q", x, {c.embed, c.head_dim}, heads, c);
  const Value key = project(s / "k", context, {c.embed}, heads, c);
  const Value value = project(s / "v", context, {c.embed}, heads, c);
  options.dropout = c.dropout;
  return project(s / "o", attention(s, query, key, value, spans, options), heads, {c.embed}, c);
}

Value self_attention(const Scope& s, Value x, Value spans, const T5& c,
                     const AttentionOptions& options) {
  const Value normed = norm(s / "layer_norm", x, c);
  const Value y = attend(s / "SelfAttention", normed, normed, spans, c, options);
  return x + dropout(s / "dropout", y, c.dropout);
}

Value cross_attention(const Scope& s, Value x, Value source, const T5& c) {
  const Value normed = norm(s / "layer_norm", x, c);
  const Value y =
      attend(s / "EncDecAttention", normed, source, spans(s, "cross_spans"), c, {.causal = false});
  return x + dropout(s / "dropout", y, c.dropout);
}

Value mlp(const Scope& s, Value x, const T5& c) {
  Value hidden = project(s / (c.gated ? "wi_0" : "wi"), x, {c.embed}, {c.mlp}, c);
  hidden = c.gated ? gate(hidden, project(s / "wi_1", x, {c.embed}, {c.mlp}, c), c.activation)
                   : activate(hidden, c.activation);
  return project(s / "wo", dropout(s / "dropout", hidden, c.dropout), {c.mlp}, {c.embed}, c);
}

Value feed_forward(const Scope& s, Value x, const T5& c) {
  const Value y = mlp(s / "DenseReluDense", norm(s / "layer_norm", x, c), c);
  return x + dropout(s / "dropout", y, c.dropout);
}

// The layers of a stack share one table, which is stored with the first.
RelativeBias position_bias(const Scope& stack, const T5& c) {
  const Scope s = stack / "block.0.layer.0.SelfAttention.relative_attention_bias.weight";
  return {with_fan_in(s, {c.embed}, c).matrix({c.buckets}, {c.heads}), c.max_distance};
}

Value final_norm(const Scope& stack, Value x, const T5& c) {
  return dropout(stack / "final_dropout", norm(stack / "final_layer_norm", x, c), c.dropout);
}

Value encoder(const Scope& s, const Words& words, const T5& c) {
  const AttentionOptions both_ways{.causal = false, .bias = position_bias(s, c)};
  const Value documents = spans(s, "source_spans", role::source);
  Value x = dropout(s / "dropout", words.embed(input(s, "source_tokens", role::source)), c.dropout);

  for (std::int64_t layer = 0; layer < c.encoder_layers; ++layer) {
    s.builder().next_block();
    const Scope block = s / "block" / layer / "layer";
    x = self_attention(block / "0", x, documents, c, both_ways);
    x = feed_forward(block / "1", x, c);
  }
  return final_norm(s, x, c);
}

Value decoder(const Scope& s, const Words& words, Value source, const T5& c) {
  s.builder().next_block();
  const AttentionOptions backwards{.causal = true, .bias = position_bias(s, c)};
  Value x = dropout(s / "dropout", words.embed(input(s, "tokens")), c.dropout);

  for (std::int64_t layer = 0; layer < c.decoder_layers; ++layer) {
    const Scope block = s / "block" / layer / "layer";
    x = self_attention(block / "0", x, spans(s, "spans"), c, backwards);
    x = cross_attention(block / "1", x, source, c);
    x = feed_forward(block / "2", x, c);
    s.builder().next_block();
  }
  return final_norm(s, x, c);
}

ModelFacts read_facts(const Config& config, const T5& c) {
  // The first checkpoints give the class an older name.
  constexpr const char* architecture = "T5ForConditionalGeneration";
  read_architecture(config, "T5Model", {architecture, "T5WithLMHeadModel"});

  const std::int64_t pad = config["pad_token_id"].integer(0, 0, c.vocab.size - 1);
  return {
      .architecture = architecture,
      .task = Task::seq2seq,
      .vocab = c.vocab.size,
      .pad_token = pad,
      .decoder_start_token = config["decoder_start_token_id"].integer(pad, 0, c.vocab.size - 1),
  };
}

}  // namespace

Model t5(const Scope& root, const Config& config) {
  const T5 c = read(config);
  const ModelFacts facts = read_facts(config, c);
  const Scope s = root.with_deviation(c.initial_scale);

  // T5 scales its outputs for a tied head, and version 1.1 has a head of its own. transformers 5
  // saves both as tied, and only the scaling then tells them apart.
  const bool scaled = config["scale_decoder_outputs"].flag(read_tied(config, true));
  const Words words(s / "shared", c.vocab, c.embed,
                    {.tied = scaled && read_tied(config, true),
                     .aliases = {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}});

  const Value source = encoder(s / "encoder", words, c);
  const Value x = decoder(s / "decoder", words, source, c);
  return {facts, words.loss(s, scaled ? x * (1 / std::sqrt(c.embed.size)) : x)};
}

}  // namespace plait
