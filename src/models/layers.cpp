#include "models/layers.h"

#include <cmath>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

Dim batch(const Scope& s) { return {role::batch, s.options().batch}; }

Value noise(const Scope& s) { return s.builder().input("noise", {DType::int64, {batch(s)}}); }

std::vector<std::string> table_aliases(const WordOptions& options) {
  std::vector<std::string> aliases = options.aliases;
  if (options.tied) aliases.push_back(options.head);
  return aliases;
}

}  // namespace

Value input(const Scope& s, const std::string& name, const char* length) {
  return s.builder().input(name, {DType::int64, {batch(s), {length, s.options().seq}}});
}

Value spans(const Scope& s, const std::string& name, const char* length) {
  const Shape shape{batch(s), {length, s.options().seq}, {"bound", 2}};
  return s.builder().input(name, {DType::int64, shape});
}

Shape features(Value x) {
  const Shape shape = x.shape();
  if (shape.size() < 2) fail("a layer's input must begin with [batch, seq]");
  return {shape.begin() + 2, shape.end()};
}

Value linear(const Scope& s, Value x, const Shape& out, Bias bias) {
  const Shape in = features(x);
  const Value weight = (s / "weight").matrix(out, in);
  const Value y = matmul(x, weight, {.depth = static_cast<int>(in.size()), .transpose_b = true});
  return bias == Bias::yes ? y + (s / "bias").vector(out, 0) : y;
}

Value conv1d(const Scope& s, Value x, const Shape& out) {
  const Shape in = features(x);
  const Value weight = (s / "weight").matrix(in, out);
  const Value y = matmul(x, weight, {.depth = static_cast<int>(in.size())});
  return y + (s / "bias").vector(out, 0);
}

Value layer_norm(const Scope& s, Value x, double eps) {
  const Value weight = (s / "weight").vector({x.dim(-1)}, 1);
  const Value bias = (s / "bias").vector({x.dim(-1)}, 0);
  return layer_norm(x, weight, bias, eps);
}

Value rms_norm(const Scope& s, Value x, double eps, double start) {
  return rms_norm(x, (s / "weight").vector({x.dim(-1)}, start), eps);
}

Value lookup(const Scope& s, const std::string& ids, const Dim& rows, const Dim& embed,
             std::int64_t padding_row) {
  const Value table = (s / "weight").matrix({rows}, {embed}, padding_row);
  return embedding(input(s, ids), table, padding_row);
}

Value dropout(const Scope& s, Value x, double rate) {
  return dropout(x, noise(s), s.options().dropout.value_or(rate), s.name());
}

Value attention(const Scope& s, Value query, Value key, Value value, Value spans,
                AttentionOptions options) {
  options.name = s.name();
  options.dropout = s.options().dropout.value_or(options.dropout);
  return attention(query, key, value, spans, noise(s), options);
}

double score_scale(const Dim& head_dim) { return 1 / std::sqrt(head_dim.size); }

Words::Words(const Scope& s, const Dim& vocab, const Dim& embed, WordOptions options)
    : options_(std::move(options)),
      table_(
          (s / "weight").matrix({vocab}, {embed}, options_.padding_row, table_aliases(options_))),
      beside_(s.beside_words()) {}

Value Words::embed(Value tokens) const {
  const Value x = embedding(tokens, table_, options_.padding_row);
  return beside_ ? x + *beside_ : x;
}

Value Words::loss(const Scope& root, Value x, std::optional<Value> bias) const {
  const Value head =
      options_.tied ? table_ : root.at(options_.head).matrix({table_.dim(0)}, {table_.dim(1)});
  return head_loss(x, head, bias, input(root, "labels"));
}

}  // namespace plait
