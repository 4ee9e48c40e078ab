#include "graph/builder.h"

#include "base/error.h"

namespace plait {
namespace {

std::vector<ValueId> ids_of(const Values& values) {
  std::vector<ValueId> ids;
  ids.reserve(values.size());
  for (const Value& value : values) ids.push_back(value.id());
  return ids;
}

}  // namespace

Type Value::type() const { return builder_->graph().values[id_].type; }

Dim Value::dim(int index) const {
  const Shape& dims = builder_->graph().shape(id_);
  if (index < -std::ssize(dims) || index >= std::ssize(dims)) {
    fail("a value of {} dimensions has no dimension {}", dims.size(), index);
  }
  return dims[index < 0 ? dims.size() + index : index];
}

Value Builder::input(const std::string& name, Type type, Lifetime lifetime) {
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    const ValueInfo& known = graph_.values[id];
    if (!known.is_input() || known.name != name) continue;
    if (known.type != type) fail("the input '{}' is used with two different types", name);
    return value(id);
  }
  return value(graph_.add({.name = name, .type = std::move(type), .lifetime = lifetime}));
}

Value Builder::parameter(Parameter parameter, Type type) {
  if (parameter.stored_shape.empty()) {
    for (const Dim& dim : type.shape) parameter.stored_shape.push_back(dim.size);
  }
  if (parameter.count() != element_count(type.shape)) {
    fail("the parameter '{}' stores {} elements, but the model uses {}", parameter.name,
         parameter.count(), element_count(type.shape));
  }
  for (const Parameter& known : graph_.parameters) {
    if (known.name == parameter.name) fail("the parameter '{}' is declared twice", known.name);
  }

  graph_.parameters.push_back(std::move(parameter));
  return value(graph_.add({.name = "weight",
                           .type = std::move(type),
                           .lifetime = Lifetime::run,
                           .parameter = static_cast<int>(graph_.parameters.size()) - 1}));
}

Values Builder::emit(const Op& op, Attributes attributes, const Values& inputs,
                     const std::vector<Type>& outputs) {
  const Lifetime lifetime = is_per_step(phase_) ? Lifetime::step : Lifetime::micro_batch;
  Values results;
  for (const Type& type : outputs) {
    results.push_back(value(graph_.add({.type = type, .lifetime = lifetime})));
  }
  emit_into(op, std::move(attributes), inputs, results);
  return results;
}

void Builder::emit_into(const Op& op, Attributes attributes, const Values& inputs,
                        const Values& outputs) {
  graph_.nodes.push_back({.op = &op,
                          .attributes = std::move(attributes),
                          .inputs = ids_of(inputs),
                          .outputs = ids_of(outputs),
                          .phase = phase_,
                          .block = block_});
}

void Builder::move_to(Phase phase, int block) {
  phase_ = phase;
  block_ = block;
}

Values Builder::values(const std::vector<ValueId>& ids) {
  Values handles;
  for (const ValueId id : ids) handles.push_back(value(id));
  return handles;
}

Graph Builder::finish(const std::vector<std::pair<std::string, Value>>& results) {
  graph_.results.clear();
  for (const auto& [name, result] : results) graph_.results[name] = result.id();
  return prune(std::move(graph_));
}

Graph rewrite(Graph model, const std::function<void(Builder&, Node&)>& change) {
  std::vector<Node> nodes = std::exchange(model.nodes, {});
  Builder builder(std::move(model));
  for (Node& node : nodes) {
    builder.move_to(node.phase, node.block);
    change(builder, node);
    builder.graph().nodes.push_back(std::move(node));
  }
  return std::move(builder.graph());
}

}  // namespace plait
