// Writes a graph by running ordinary code over handles to its values.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace plait {

class Builder;

// A handle to a value of the graph being built.
class Value {
 public:
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] ValueId id() const { return id_; }

  [[nodiscard]] Type type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] Shape shape() const { return type().shape; }

  // A negative index counts from the end.
  [[nodiscard]] Dim dim(int index) const;

 private:
  Builder* builder_;
  ValueId id_;
};

using Values = std::vector<Value>;

class Builder {
 public:
  explicit Builder(Graph graph = {}) : graph_(std::move(graph)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  // The input of this name, which is declared on first use.
  Value input(const std::string& name, Type type, Lifetime lifetime = Lifetime::micro_batch);

  // A new parameter, which the model sees as `type`. If `stored_shape` is empty, it is the type's.
  Value parameter(Parameter parameter, Type type);

  // Appends a node, with a new value for each of `outputs`.
  Values emit(const Op& op, Attributes attributes, const Values& inputs,
              const std::vector<Type>& outputs);

  // Appends a node that writes values which exist already: sums and state.
  void emit_into(const Op& op, Attributes attributes, const Values& inputs, const Values& outputs);

  // Later nodes belong to the next layer, or to this phase and layer.
  void next_block() { ++block_; }
  void move_to(Phase phase, int block);

  Value value(ValueId id) { return {*this, id}; }
  Values values(const std::vector<ValueId>& ids);
  [[nodiscard]] Graph& graph() { return graph_; }

  // The graph, with these results and without the nodes that they and the state do not need.
  Graph finish(const std::vector<std::pair<std::string, Value>>& results);

 private:
  Graph graph_;
  Phase phase_ = Phase::forward;
  int block_ = 0;
};

// `change` may edit each node, and what it emits goes before that node.
Graph rewrite(Graph model, const std::function<void(Builder&, Node&)>& change);

}  // namespace plait
