#include <algorithm>
#include <map>
#include <ranges>

#include "base/error.h"
#include "compile/head.h"
#include "compile/passes.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {
namespace {

class Differentiator {
 public:
  explicit Differentiator(Graph model) : forward_(model.nodes), builder_(std::move(model)) {}

  Graph run() {
    const Value loss = builder_.value(builder_.graph().results.at("loss"));
    const Node& root = forward_.back();
    if (root.op != &op::head_loss && root.op != &op::cross_entropy && root.op != &op::sum_loss) {
      refuse("the model must end in head_loss or sum_loss, and not in {}", root.op->name);
    }
    add_to_sum("loss", loss, -1);

    for (const Node& node : forward_ | std::views::reverse) {
      std::vector<std::optional<Value>> gradients;
      gradients.reserve(node.outputs.size());
      for (const ValueId output : node.outputs) gradients.push_back(gradient_of(output));
      if (&node == &root || std::ranges::any_of(gradients, &std::optional<Value>::has_value)) {
        propagate(node, std::move(gradients));
      }
    }
    Graph graph = builder_.finish({sums_.begin(), sums_.end()});
    drop_unread_gradients(graph);
    return graph;
  }

 private:
  [[nodiscard]] std::optional<Value> gradient_of(ValueId value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? std::nullopt : std::optional(found->second);
  }

  void propagate(const Node& node, std::vector<std::optional<Value>> of_outputs) {
    if (node.op->gradient == nullptr) fail("{} has no gradient", node.op->name);
    builder_.move_to(Phase::backward, node.block);
    const Gradients of_inputs = node.op->gradient({.attributes = node.attributes,
                                                   .inputs = builder_.values(node.inputs),
                                                   .outputs = builder_.values(node.outputs),
                                                   .gradients = std::move(of_outputs)});

    for (std::size_t i = 0; i < of_inputs.size(); ++i) {
      if (!of_inputs[i]) continue;
      const ValueId input = node.inputs[i];
      if (const int parameter = builder_.graph().values[input].parameter; parameter >= 0) {
        const Parameter& weight = builder_.graph().parameters[parameter];
        if (!weight.frozen) add_to_sum(weight.name, *of_inputs[i], parameter);
      } else {
        builder_.move_to(Phase::backward, node.block);
        const std::optional<Value> so_far = gradient_of(input);
        gradients_.insert_or_assign(input, so_far ? *so_far + *of_inputs[i] : *of_inputs[i]);
      }
    }
  }

  // A term is added in the phase that computes it. A backward node that computes nothing else holds
  // up no earlier layer, so it moves to the weight phase.
  void add_to_sum(const std::string& name, Value term, int parameter) {
    Graph& graph = builder_.graph();
    Node& writer = *std::ranges::find_if(graph.nodes | std::views::reverse, [&](const Node& node) {
      return std::ranges::count(node.outputs, term.id()) > 0;
    });
    if (writer.phase == Phase::backward && writer.outputs.size() == 1) writer.phase = Phase::weight;
    builder_.move_to(writer.phase, writer.block);

    if (!sums_.contains(name)) {
      const ValueInfo sum{.type = term.type(), .lifetime = Lifetime::sum, .parameter = parameter};
      sums_.emplace(name, builder_.value(graph.add(sum)));
    }
    builder_.emit_into(op::copy, {}, {term}, {sums_.at(name)});
  }

  std::vector<Node> forward_;
  Builder builder_;
  std::map<ValueId, Value> gradients_;
  std::map<std::string, Value> sums_;
};

}  // namespace

Graph differentiate(Graph model) { return Differentiator(std::move(model)).run(); }

}  // namespace plait
