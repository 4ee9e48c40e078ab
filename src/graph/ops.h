// The operations that a model is written in. docs/ops.md gives the exact meaning of each.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/activation.h"
#include "graph/builder.h"

namespace plait {

// The shape of `b` is that of `a`, or its last dimensions.
Value operator+(Value a, Value b);
Value operator*(Value x, double factor);

// Takes `x` apart along a dimension.
Values unstack(Value x, int dim);

// Sums over `depth` dimensions: the last of `a` and the first of `b`, or the other end of an
// operand that is transposed. The result has the other dimensions of `a`, then those of `b`.
struct MatmulOptions {
  int depth = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};
Value matmul(Value a, Value b, MatmulOptions options = {});

Value activate(Value x, Activation kind);
Value gate(Value gate, Value x, Activation kind);  // activate(gate) * x

// Both work along the last dimension.
Value layer_norm(Value x, Value weight, Value bias, double eps);
Value rms_norm(Value x, Value weight, double eps);

// ids [...], table [rows, embed] -> [..., embed]. The padding row gets no gradient.
Value embedding(Value ids, Value table, std::int64_t padding_row = -1);

// Rotates the pairs (i, i + head_dim / 2) of x [batch, seq, heads, head_dim] by position times
// frequency, and scales them.
struct Rotary {
  std::vector<double> frequencies;  // head_dim / 2 of them
  double scale = 1;
};
Value rope(Value x, Value positions, const Rotary& rotary);

// `name` tells this use from the model's others. A rate of zero adds nothing to the graph.
Value dropout(Value x, Value noise, double rate, std::string_view name);
void require_dropout_rate(double rate, std::string_view name);

// T5's bias on the scores: a row of `table` [buckets, heads] for each distance from query to key.
struct RelativeBias {
  Value table;
  std::int64_t max_distance = 0;
};

struct AttentionOptions {
  double scale = 1;
  bool causal = true;
  std::int64_t window = 0;  // a query sees this many keys, itself included; 0 for no limit
  double dropout = 0;
  std::string_view name;
  std::optional<RelativeBias> bias;
};

// query [batch, seq, heads, head_dim], key and value [batch, keys, kv_heads, head_dim], and spans
// [batch, seq, 2], the keys that each query may see -> [batch, seq, heads, head_dim].
Value attention(Value query, Value key, Value value, Value spans, Value noise,
                const AttentionOptions& options);

// The cross-entropy of the logits x [batch, seq, embed] * head [vocab, embed] + bias, summed over
// the positions that have a label. It must be the model's result.
Value head_loss(Value x, Value head, std::optional<Value> bias, Value labels);

}  // namespace plait
