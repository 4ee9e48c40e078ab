// A computation as a list of nodes in an order in which they can run. Every pass of the compiler up
// to scheduling maps one Graph to another.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "graph/layout.h"
#include "graph/parameter.h"
#include "graph/shape.h"

namespace plait {

struct Op;

using ValueId = int;
using NodeId = int;

constexpr ValueId no_value = -1;

// How long a value lasts. A `sum` lasts a step too: it starts at zero, and every write adds to it.
enum class Lifetime : std::uint8_t { micro_batch, step, sum, run };

// `forward`, `backward` and `weight` run for each micro-batch, and the other two once a step.
// `weight` is the part of the backward pass on which no earlier layer waits.
enum class Phase : std::uint8_t { prepare, forward, backward, weight, update };

constexpr bool is_per_step(Phase phase) {
  return phase == Phase::prepare || phase == Phase::update;
}

struct ValueInfo {
  std::string name;  // of an input, or the slot of state, such as "weight"
  Type type;
  Lifetime lifetime = Lifetime::micro_batch;
  Layout layout;

  // The parameter of which this is the weight, a copy, the gradient or optimizer state, or -1.
  int parameter = -1;

  // The value whose buffer this one takes over, if it is computed in place.
  ValueId overwrites = no_value;

  // Its buffer's home is host memory or a disk, and it is on the device only around its uses.
  bool offloaded = false;

  [[nodiscard]] bool is_input() const { return !name.empty() && lifetime != Lifetime::run; }

  bool operator==(const ValueInfo&) const = default;
};

struct Node {
  const Op* op = nullptr;
  Attributes attributes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Phase phase = Phase::forward;
  int block = 0;  // the layer of the model; pipelines cut between blocks

  Axes over;                // for a collective, the axes along which its ranks differ
  std::vector<int> stages;  // the pipeline stages that run it; only per-step nodes have several

  bool operator==(const Node&) const = default;
};

// Sums and state (what lasts the run) may have many writers, and other values have one or are
// inputs.
struct Graph {
  std::vector<Parameter> parameters;
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  std::map<std::string, ValueId> results;

  ValueId add(ValueInfo value) {
    value.layout.split.resize(value.type.shape.size());
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size()) - 1;
  }

  [[nodiscard]] const Shape& shape(ValueId value) const { return values[value].type.shape; }

  bool operator==(const Graph&) const = default;
};

// For each value, the nodes that read it, or write it, in order.
std::vector<std::vector<NodeId>> readers_of(const Graph& graph);
std::vector<std::vector<NodeId>> writers_of(const Graph& graph);

// Drops what neither the results nor the state depend on, and renumbers the rest.
Graph prune(Graph graph);

}  // namespace plait
