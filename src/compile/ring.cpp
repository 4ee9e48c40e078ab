#include "compile/ring.h"

#include <algorithm>

#include "graph/op.h"

namespace plait {
namespace {

using Ids = std::vector<ValueId>;

class Ring {
 public:
  Ring(Graph& graph, const Node& node, int ranks) : graph_(graph), node_(node), ranks_(ranks) {}

  std::vector<Node> unroll() {
    Ids inputs = node_.inputs;
    Ids totals;
    for (int turn = 0; turn < ranks_; ++turn) {
      Ids next = inputs;
      if (turn + 1 < ranks_) {
        for (const std::size_t i : ring_inputs(node_)) next[i] = pass_on(inputs[i]);
      }
      const Ids parts = emit(*node_.op, inputs, outputs_at(turn), node_.attributes);
      totals = is_forward() ? merge(totals, parts) : add_gradients(totals, parts);
      inputs = next;
    }

    // The last writers give the values that the rest of the graph reads.
    for (Node& node : nodes_) {
      for (std::size_t i = 0; i < totals.size(); ++i) {
        std::ranges::replace(node.outputs, totals[i], node_.outputs[i]);
      }
    }
    return nodes_;
  }

 private:
  [[nodiscard]] bool is_forward() const { return node_.op == &op::attention; }

  // The gradients of the keys and values travel with them.
  [[nodiscard]] bool travels(std::size_t output) const {
    return !is_forward() && (output == 1 || output == 2);
  }

  ValueId like(ValueId value, int turns = 0) {
    ValueInfo copy = graph_.values[value];
    copy.layout.rotation = (copy.layout.rotation + turns) % ranks_;
    return graph_.add(copy);
  }

  Ids outputs_at(int turn) {
    Ids outputs;
    for (const ValueId output : node_.outputs) {
      outputs.push_back(like(output, travels(outputs.size()) ? turn : 0));
    }
    return outputs;
  }

  Ids emit(const Op& op, Ids inputs, Ids outputs, Attributes attributes = {}) {
    Node node = node_;
    node.op = &op;
    node.attributes = std::move(attributes);
    node.inputs = std::move(inputs);
    node.outputs = outputs;
    if (op.transfer) node.over = {Axis::cp};
    nodes_.push_back(std::move(node));
    return outputs;
  }

  ValueId pass_on(ValueId value) { return emit(op::shift, {value}, {like(value, 1)})[0]; }

  Ids merge(const Ids& totals, const Ids& parts) {
    if (totals.empty()) return parts;
    return emit(op::merge_attention, {totals[0], totals[1], parts[0], parts[1]}, outputs_at(0));
  }

  // After the last turn, one more pass brings each travelling sum home.
  Ids add_gradients(const Ids& totals, Ids parts) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!totals.empty()) parts[i] = emit(op::add, {parts[i], totals[i]}, {like(parts[i])})[0];
      if (travels(i)) parts[i] = pass_on(parts[i]);
    }
    return parts;
  }

  Graph& graph_;
  const Node& node_;
  int ranks_;
  std::vector<Node> nodes_;
};

}  // namespace

std::vector<std::size_t> ring_inputs(const Node& node) {
  if (node.op == &op::attention) return {1, 2};
  if (node.op == &op::attention_grad) return {4, 5};
  return {};
}

std::vector<Node> ring_nodes(Graph& graph, const Node& node, int ranks) {
  return Ring(graph, node, ranks).unroll();
}

}  // namespace plait
