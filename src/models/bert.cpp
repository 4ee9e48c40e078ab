// BERT (Devlin et al., 2019) and RoBERTa (Liu et al., 2019): one encoder under different heads.

#include <algorithm>

#include "base/error.h"
#include "models/architectures.h"
#include "models/layers.h"
#include "models/settings.h"

namespace plait {
namespace {

struct Bert {
  Dim vocab, positions, token_types, embed, heads, head_dim, mlp;
  std::int64_t layers = 0;
  std::int64_t padding_row = -1;
  std::int64_t padding_position = -1;  // a document's positions begin after it
  Activation activation{};
  double eps = 0;
  double hidden_dropout = 0, attention_dropout = 0, classifier_dropout = 0;
};

Bert read(const Config& config, std::int64_t default_vocab, std::int64_t default_pad) {
  require_flag(config["is_decoder"], false, "this model as a decoder");
  if (const Config kind = config["position_embedding_type"]; kind.word("absolute") != "absolute") {
    kind.reject("Plait has only \"absolute\" positions for this model");
  }

  const Dim vocab{role::vocab, config["vocab_size"].size(default_vocab)};
  const Dim embed{"embed", config["hidden_size"].size(768)};
  const Dim heads{role::heads, config["num_attention_heads"].size(12)};
  const double hidden_dropout = config["hidden_dropout_prob"].rate(0.1);
  return {
      .vocab = vocab,
      .positions = {"position", config["max_position_embeddings"].size(512)},
      .token_types = {"token_type", config["type_vocab_size"].size(2)},
      .embed = embed,
      .heads = heads,
      .head_dim = divide_into_heads(embed, heads),
      .mlp = {role::mlp, config["intermediate_size"].size(3072)},
      .layers = read_layers(config["num_hidden_layers"], 12),
      .padding_row = read_padding_row(config, vocab, default_pad),
      .activation = read_activation(config["hidden_act"], "gelu"),
      .eps = config["layer_norm_eps"].positive(1e-12),
      .hidden_dropout = hidden_dropout,
      .attention_dropout = config["attention_probs_dropout_prob"].rate(0.1),
      .classifier_dropout = config["classifier_dropout"].rate(hidden_dropout),
  };
}

// `name` is "Bert" or "Roberta", and `base` the encoder's scope.
ModelFacts read_facts(const Config& config, const Bert& c, std::string_view name,
                      const Scope& base) {
  const std::string classifier = text("{}ForSequenceClassification", name);
  const std::string architecture =
      read_architecture(config, text("{}Model", name), {text("{}ForMaskedLM", name), classifier});
  const bool classifies = architecture == classifier;
  const auto class_names = classifies ? read_classes(config) : std::vector<std::string>();
  return {
      .architecture = architecture,
      .base_prefix = base.name() + ".",
      .task = classifies ? Task::classification : Task::masked_lm,
      .vocab = c.vocab.size,
      .classes = std::ssize(class_names),
      .class_names = class_names,
      .token_types = c.token_types.size,
      .max_length = c.positions.size - (c.padding_position + 1),
      .first_position = c.padding_position + 1,
      .pad_token = std::max<std::int64_t>(c.padding_row, 0),
  };
}

Value dense(const Scope& s, Value x, const Dim& out) {
  return linear(s / "dense", x, {out}, Bias::yes);
}

Value embeddings(const Scope& s, const Words& words, const Bert& c) {
  Value x = words.embed(input(s, "tokens"));
  x = x + lookup(s / "token_type_embeddings", "token_types", c.token_types, c.embed);
  x = x + lookup(s / "position_embeddings", "positions", c.positions, c.embed, c.padding_position);
  return dropout(s / "dropout", layer_norm(s / "LayerNorm", x, c.eps), c.hidden_dropout);
}

Value self_attention(const Scope& s, Value x, const Bert& c) {
  const Value query = linear(s / "query", x, {c.heads, c.head_dim}, Bias::yes);
  const Value key = linear(s / "key", x, {c.heads, c.head_dim}, Bias::yes);
  const Value value = linear(s / "value", x, {c.heads, c.head_dim}, Bias::yes);
  return attention(
      s, query, key, value, spans(s, "spans"),
      {.scale = score_scale(c.head_dim), .causal = false, .dropout = c.attention_dropout});
}

Value add_and_norm(const Scope& s, Value x, Value y, const Bert& c) {
  y = dropout(s / "dropout", dense(s, y, c.embed), c.hidden_dropout);
  return layer_norm(s / "LayerNorm", x + y, c.eps);
}

Value block(const Scope& s, Value x, const Bert& c) {
  x = add_and_norm(s / "attention.output", x, self_attention(s / "attention.self", x, c), c);
  const Value hidden = activate(dense(s / "intermediate", x, c.mlp), c.activation);
  return add_and_norm(s / "output", x, hidden, c);
}

Words word_table(const Scope& base, const Scope& head, const Bert& c, bool tied) {
  return {base / "embeddings.word_embeddings",
          c.vocab,
          c.embed,
          {.head = (head / "decoder.weight").name(), .tied = tied, .padding_row = c.padding_row}};
}

Value encoder(const Scope& s, const Words& words, const Bert& c) {
  Value x = embeddings(s / "embeddings", words, c);
  for (std::int64_t layer = 0; layer < c.layers; ++layer) {
    s.builder().next_block();
    x = block(s / "encoder.layer" / layer, x, c);
  }
  s.builder().next_block();
  return x;
}

// transformers has the bias under two names. It ties them when it ties the head to the words.
Value word_bias(const Scope& head, const Bert& c, bool tied) {
  const Scope used = head / "decoder.bias";
  return tied ? (head / "bias").vector({c.vocab}, 0, {used.name()}) : used.vector({c.vocab}, 0);
}

// Every position is classified, but only a document's first token has a label.
Value class_loss(const Scope& s, Value x, const Bert& c, std::int64_t count) {
  const Dim classes{"classes", count};
  x = dropout(s / "dropout", activate(x, Activation::tanh), c.classifier_dropout);
  const Value weight = (s / "weight").matrix({classes}, {c.embed});
  const Value bias = (s / "bias").vector({classes}, 0);
  return head_loss(x, weight, bias, input(s, "labels"));
}

}  // namespace

Model bert(const Scope& root, const Config& config) {
  const Bert c = read(config, 30522, 0);
  const bool tied = read_tied(config, true);
  const Scope model = root.with_deviation(read_deviation(config));
  const Scope task = model.may_be_new();
  const Scope head = task / "cls.predictions";
  const ModelFacts facts = read_facts(config, c, "Bert", model / "bert");

  const Words words = word_table(model / "bert", head, c, tied);
  Value x = encoder(model / "bert", words, c);

  if (facts.task == Task::classification) {
    x = dense(task / "bert.pooler", x, c.embed);
    return {facts, class_loss(task / "classifier", x, c, facts.classes)};
  }
  x = activate(dense(head / "transform", x, c.embed), c.activation);
  x = layer_norm(head / "transform.LayerNorm", x, c.eps);
  return {facts, words.loss(task, x, word_bias(head, c, tied))};
}

Model roberta(const Scope& root, const Config& config) {
  Bert c = read(config, 50265, 1);
  c.padding_position = config["pad_token_id"].integer(c.padding_row, 0, c.vocab.size - 1);
  if (c.padding_position < 0 || c.padding_position + 1 >= c.positions.size) {
    config["pad_token_id"].reject(
        "RoBERTa's positions begin after it, so it must leave room in \"max_position_embeddings\"");
  }
  const bool tied = read_tied(config, true);
  const Scope model = root.with_deviation(read_deviation(config));
  const Scope task = model.may_be_new();
  const Scope head = task / "lm_head";
  const ModelFacts facts = read_facts(config, c, "Roberta", model / "roberta");

  const Words words = word_table(model / "roberta", head, c, tied);
  Value x = encoder(model / "roberta", words, c);

  if (facts.task == Task::classification) {
    const Scope s = task / "classifier";
    x = dense(s, dropout(s / "dropout", x, c.classifier_dropout), c.embed);
    return {facts, class_loss(s / "out_proj", x, c, facts.classes)};
  }
  x = layer_norm(head / "layer_norm", activate(dense(head, x, c.embed), Activation::gelu), c.eps);
  return {facts, words.loss(task, x, word_bias(head, c, tied))};
}

}  // namespace plait
