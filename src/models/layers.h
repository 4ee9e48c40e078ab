// The layers that architectures share. Each declares its parameters as PyTorch's module of that
// kind does, under the scope's name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "models/scope.h"

namespace plait {

// The inputs that base/batch.h describes: [batch, length], and [batch, length, 2].
Value input(const Scope& s, const std::string& name, const char* length = role::seq);
Value spans(const Scope& s, const std::string& name, const char* length = role::seq);

// The dimensions after batch and length.
Shape features(Value x);

// Both map x [batch, length, in...] to [batch, length, out...]. `linear` stores its weight as
// [out, in], and GPT-2's `conv1d` as [in, out].
enum class Bias : std::uint8_t { no, yes };
Value linear(const Scope& s, Value x, const Shape& out, Bias bias);
Value conv1d(const Scope& s, Value x, const Shape& out);

Value layer_norm(const Scope& s, Value x, double eps);
Value rms_norm(const Scope& s, Value x, double eps, double start = 1);

// The rows of a new table [rows, embed] that the input of this name picks.
Value lookup(const Scope& s, const std::string& ids, const Dim& rows, const Dim& embed,
             std::int64_t padding_row = -1);

// Both are named after the scope, and take the user's dropout rate over the config's.
Value dropout(const Scope& s, Value x, double rate);
Value attention(const Scope& s, Value query, Value key, Value value, Value spans,
                AttentionOptions options);

// The factor on attention's scores that keeps their variance at one.
double score_scale(const Dim& head_dim);

// The table of word vectors [vocab, embed], and the head that maps vectors back to words.
struct WordOptions {
  std::string head = "lm_head.weight";  // in full
  bool tied = true;                     // whether the table is the head too
  std::int64_t padding_row = -1;
  std::vector<std::string> aliases;  // the table's other names, beside the head's
};

class Words {
 public:
  Words(const Scope& s, const Dim& vocab, const Dim& embed, WordOptions options);

  [[nodiscard]] Value embed(Value tokens) const;

  // The loss of predicting the labels from x [batch, seq, embed]. `root` is the model's scope.
  [[nodiscard]] Value loss(const Scope& root, Value x, std::optional<Value> bias = {}) const;

 private:
  WordOptions options_;
  Value table_;
  std::optional<Value> beside_;
};

}  // namespace plait
