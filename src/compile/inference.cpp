#include "compile/inference.h"

#include <utility>

#include "compile/head.h"
#include "compile/passes.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

Value summed(Value term) {
  Builder& builder = term.builder();
  const Type type{.dtype = DType::fp32, .shape = term.shape()};
  const Value sum = builder.value(builder.graph().add({.type = type, .lifetime = Lifetime::sum}));
  builder.emit_into(op::copy, {}, {term}, {sum});
  return sum;
}

Value for_each_row(Builder& builder, const std::string& name, const Dim& batch) {
  return builder.input(name, {.dtype = DType::int64, .shape = {batch}});
}

void give_caches(Builder& builder, Node& attention, std::int64_t length) {
  const Value keys = builder.value(attention.inputs[1]);
  const bool is_own = attention.attributes.flag("causal");
  const bool is_across = keys.dim(1).name != builder.value(attention.inputs[0]).dim(1).name;
  if (!is_own && !is_across) return;

  const Value start = for_each_row(builder, is_own ? "start" : "source_start", keys.dim(0));
  Type type = keys.type();
  type.shape[1] = {.name = "cached", .size = is_own ? length : keys.dim(1).size};
  for (const std::size_t input : {1, 2}) {
    const ValueId cache =
        builder.graph().add({.name = "cache", .type = type, .lifetime = Lifetime::run});
    const Value fresh = builder.value(std::exchange(attention.inputs[input], cache));
    builder.emit_into(op::remember, {}, {fresh, start}, {builder.value(cache)});
  }

  // Without dropout the noise is unused, and its place tells where the queries stand.
  if (!is_own) return;
  attention.inputs[4] = start.id();
  attention.attributes = attention.attributes.with("cached", true);
}

}  // namespace

Graph for_scoring(Graph model, int parts) {
  const Node& root = model.nodes.back();
  const bool is_classifier =
      root.op == &op::head_loss && model.shape(root.inputs[1])[0].name != role::vocab;
  Builder builder(split_head(std::move(model), parts));
  const Node head = builder.graph().nodes.back();
  builder.move_to(Phase::forward, head.block);

  std::vector<std::pair<std::string, Value>> results = {
      {"loss", summed(builder.value(head.outputs[0]))}};
  if (is_classifier) {
    const Values inputs = builder.values(head.inputs);
    const Value hits = builder.emit(op::hits, {}, {logits_of(inputs[0], inputs), inputs[2]},
                                    {{.dtype = DType::fp32}})[0];
    results.emplace_back("hits", summed(hits));
  }
  Graph graph = builder.finish(results);
  drop_unread_gradients(graph);
  return graph;
}

Graph for_generation(Graph model, std::int64_t length) {
  const Node head = model.nodes.back();
  model.nodes.pop_back();
  Builder builder(rewrite(std::move(model), [&](Builder& layers, Node& node) {
    if (node.op == &op::attention) give_caches(layers, node, length);
  }));

  builder.move_to(Phase::forward, head.block);
  const Values inputs = builder.values(head.inputs);
  const Value x = inputs[0];
  const Value picked = builder.emit(op::pick, {}, {x, for_each_row(builder, "pick", x.dim(0))},
                                    {{.dtype = x.dtype(), .shape = {x.dim(0), x.dim(2)}}})[0];
  return builder.finish({{"logits", summed(logits_of(picked, inputs))}});
}

}  // namespace plait
