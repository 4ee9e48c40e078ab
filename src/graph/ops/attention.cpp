// Attention. Query and KV heads share the letter `h`, so a rank has the KV heads that its queries
// read. The keys' length `t` is whole here; compile/ring.h is what splits it.
#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

// Two products over the pairs of query and key that the causal mask and the window leave.
double forward_flops(const Shape& query, const Shape& key, const Attributes& attributes) {
  auto keys = static_cast<double>(key[1].size);
  if (attributes.flag("causal")) keys /= 2;
  if (const std::int64_t window = attributes.integer("window"); window > 0) {
    keys = std::min(keys, static_cast<double>(window));
  }
  return 4 * static_cast<double>(element_count(query)) * keys;
}

Gradients gradient(const Backward& b) {
  constexpr std::size_t bias = 5;
  Values inputs = {b.gradient(), b.outputs[0], b.outputs[1]};
  inputs.insert(inputs.end(), b.inputs.begin(), b.inputs.end());
  std::vector<Type> types = {b.gradient_type(0), b.gradient_type(1), b.gradient_type(2)};
  if (b.inputs.size() > bias) types.push_back(b.sum_type(bias));

  const Values all = b.builder().emit(op::attention_grad, b.attributes, inputs, types);
  Gradients gradients = {all[0], all[1], all[2], std::nullopt, std::nullopt};
  if (b.inputs.size() > bias) gradients.emplace_back(all[3]);
  return gradients;
}

}  // namespace

const Op op::attention{
    .name = "attention",
    .signature = [](const Graph&,
                    const Node&) { return einsum("bshd,bthd,bthd,bsx,b,rh->bshd,bsh", "tdxr"); },
    .gradient = plait::gradient,
    .flops =
        [](const Graph& graph, const Node& node) {
          return forward_flops(graph.shape(node.inputs[0]), graph.shape(node.inputs[1]),
                               node.attributes);
        },
};

const Op op::attention_grad{
    .name = "attention_grad",
    .signature =
        [](const Graph&, const Node&) {
          return einsum("bshd,bshd,bsh,bshd,bthd,bthd,bsx,b,rh->bshd,bthd,bthd,rh", "tdxr");
        },
    // Four products for the gradients, and the scores again.
    .flops =
        [](const Graph& graph, const Node& node) {
          return 2.5 * forward_flops(graph.shape(node.outputs[0]), graph.shape(node.outputs[1]),
                                     node.attributes);
        },
    .first_summable = 3,
};

const Op op::merge_attention{
    .name = "merge_attention",
    .signature = [](const Graph&, const Node&) { return einsum("bshd,bsh,bshd,bsh->bshd,bsh"); },
    .in_place = InPlace{},
};

Value attention(Value query, Value key, Value value, Value spans, Value noise,
                const AttentionOptions& options) {
  if (query.shape().size() != 4 || key.shape().size() != 4) {
    fail("attention '{}': queries and keys must be [batch, length, heads, features]", options.name);
  }
  require_dropout_rate(options.dropout, options.name);
  const Dim kv_heads = key.dim(2);
  if (key.type() != value.type() || kv_heads.size * kv_heads.readers != query.dim(2).size) {
    fail(
        "attention '{}': keys and values must have one type, and their heads' size times `readers` "
        "must be the number of query heads",
        options.name);
  }

  const Attributes attributes{
      {"scale", options.scale},
      {"causal", options.causal},
      {"window", options.window},
      {"rate", options.dropout},
      {"salt", options.dropout > 0 ? salt_for(options.name) : 0},
      {"max_distance", options.bias ? options.bias->max_distance : 0},
  };
  Values inputs = {query, key, value, spans, noise};
  if (options.bias) inputs.push_back(options.bias->table);

  const Type lse{.dtype = DType::fp32, .shape = {query.dim(0), query.dim(1), query.dim(2)}};
  return query.builder().emit(op::attention, attributes, inputs, {query.type(), lse})[0];
}

Ops attention_ops() { return {&op::attention, &op::attention_grad, &op::merge_attention}; }

}  // namespace plait
