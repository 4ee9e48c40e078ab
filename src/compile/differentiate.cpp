#include <algorithm>
#include <map>
#include <ranges>
#include <set>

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

    take_copies_for_weights(true);
    for (const Node& node : forward_ | std::views::reverse) {
      std::vector<std::optional<Value>> gradients;
      gradients.reserve(node.outputs.size());
      for (const ValueId output : node.outputs) gradients.push_back(gradient_of(output));
      if (&node == &root || std::ranges::any_of(gradients, &std::optional<Value>::has_value)) {
        propagate(node, std::move(gradients));
      }
    }
    take_copies_for_weights(false);

    Graph graph = builder_.finish({sums_.begin(), sums_.end()});
    drop_unread_gradients(graph);
    return graph;
  }

 private:
  [[nodiscard]] std::optional<Value> gradient_of(ValueId value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? std::nullopt : std::optional(found->second);
  }

  // A weight's rounded copy then gets its gradient as the weight does: in fp32, and in its sum.
  void take_copies_for_weights(bool takes) {
    std::vector<ValueInfo>& values = builder_.graph().values;
    for (const Node& node : forward_) {
      if (node.op != &op::copy) continue;
      values[node.outputs[0]].parameter = takes ? values[node.inputs[0]].parameter : -1;
    }
  }

  Value copied(Value x, DType dtype) {
    return builder_.emit(op::copy, {}, {x}, {{.dtype = dtype, .shape = x.shape()}})[0];
  }

  Value in_type(Value x, DType dtype) { return x.dtype() == dtype ? x : copied(x, dtype); }

  void propagate(const Node& node, std::vector<std::optional<Value>> of_outputs) {
    if (node.op->gradient == nullptr) fail("{} has no gradient", node.op->name);
    builder_.move_to(Phase::backward, node.block);
    std::set<ValueId> given;
    for (std::size_t i = 0; i < of_outputs.size(); ++i) {
      std::optional<Value>& gradient = of_outputs[i];
      if (!gradient) continue;
      if (!node.op->converts_gradients)
        gradient = in_type(*gradient, builder_.value(node.outputs[i]).dtype());
      given.insert(gradient->id());
    }
    const Gradients of_inputs = node.op->gradient({.attributes = node.attributes,
                                                   .inputs = builder_.values(node.inputs),
                                                   .outputs = builder_.values(node.outputs),
                                                   .gradients = std::move(of_outputs)});

    for (std::size_t i = 0; i < of_inputs.size(); ++i) {
      if (!of_inputs[i]) continue;
      const ValueId input = node.inputs[i];
      Value term = *of_inputs[i];
      builder_.move_to(Phase::backward, node.block);
      if (const int parameter = builder_.graph().values[input].parameter; parameter >= 0) {
        const Parameter& weight = builder_.graph().parameters[parameter];
        if (weight.frozen) continue;

        // One that is only handed on has other readers, which cannot wait for the weight phase.
        if (given.contains(term.id())) term = copied(term, DType::fp32);
        add_to_sum(weight.name, in_type(term, DType::fp32), parameter);
      } else {
        if (const auto so_far = gradient_of(input)) term = *so_far + in_type(term, so_far->dtype());
        gradients_.insert_or_assign(input, term);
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
