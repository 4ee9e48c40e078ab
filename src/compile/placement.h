// Where nodes run, and roughly what they cost there.
#pragma once

#include <algorithm>
#include <vector>

#include "graph/graph.h"
#include "graph/op.h"

namespace plait {

// Stages are dealt to the pipeline ranks in turn, so stage r is also a name for rank r.
constexpr int rank_of_stage(int stage, int pipeline_ranks) { return stage % pipeline_ranks; }

inline bool runs_on(const Node& node, int rank, int pipeline_ranks) {
  return std::ranges::any_of(
      node.stages, [&](int stage) { return rank_of_stage(stage, pipeline_ranks) == rank; });
}

inline int block_count(const Graph& graph) {
  return std::ranges::max_element(graph.nodes, {}, &Node::block)->block + 1;
}

// The blocks between the embedding and the head.
inline int layer_count(const Graph& graph) { return std::max(block_count(graph) - 2, 0); }

// For each parameter, the pipeline ranks whose layers use it, in ascending order.
std::vector<std::vector<int>> holders_of_parameters(const Graph& graph, int pipeline_ranks);

inline bool is_frozen(const Graph& graph, const ValueInfo& value) {
  return value.parameter >= 0 && graph.parameters[value.parameter].frozen;
}

// The all-reduce of a parameter's gradient, once that is summed over the micro-batches.
inline bool reduces_a_gradient(const Graph& graph, const Node& node) {
  if (node.op != &op::all_reduce) return false;
  const ValueInfo& term = graph.values[node.inputs[0]];
  return term.lifetime == Lifetime::sum && term.parameter >= 0;
}

// A weight that training changes, or the optimizer's state for one.
inline bool is_trained_state(const Graph& graph, const ValueInfo& value) {
  return value.lifetime == Lifetime::run && value.parameter >= 0 && !is_frozen(graph, value);
}

// How many of the model's layers each stage has.
std::vector<int> layers_of_stages(const Graph& graph);

// The same for a model that reads the weights of `staged`, and may have other layers.
std::vector<int> layers_cut_like(const Graph& model, const Graph& staged);

// The parameter that a node reads or writes, or -1.
int parameter_of(const Graph& graph, const Node& node);

// A node's work over all ranks, in FLOPs or the FLOPs that would take as long as its memory
// traffic.
double cost_of(const Graph& graph, const Node& node);

}  // namespace plait
