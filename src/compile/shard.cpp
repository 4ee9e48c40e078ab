// One rule shards every op. Along each axis a node splits one letter of its signature, chosen by
// the roles of its dimensions. Operands with that letter are split, other inputs are replicated,
// and other outputs are partial sums.
#include <algorithm>
#include <numeric>
#include <utility>

#include "compile/convert.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "compile/ring.h"
#include "graph/op.h"

namespace plait {
namespace {

// What a strategy is: for each axis, the roles that it splits, from the most preferred.
std::vector<std::string_view> roles_along(Axis axis, const Strategy& strategy) {
  if (strategy.mesh[axis] == 1 || axis == Axis::pp) return {};
  if (axis == Axis::dp) return {role::batch};
  if (axis == Axis::cp) return {role::seq, role::source, role::height};

  std::vector<std::string_view> roles(role::of_tensor_parallelism.begin(),
                                      role::of_tensor_parallelism.end());
  if (strategy.sequence_parallel) roles.insert(roles.end(), {role::seq, role::source});
  return roles;
}

// The layouts that a node needs of its inputs, and gives its outputs.
struct Plan {
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

// Splits the dimension that has `letter`, and says whether there is one.
bool split(Layout& layout, const std::string& word, char letter, Axis axis) {
  const std::size_t dim = word.find(letter);
  if (dim != std::string::npos) layout.split[dim] = layout.split[dim] | Axes{axis};
  return dim != std::string::npos;
}

class Sharder {
 public:
  Sharder(Graph graph, const Strategy& strategy)
      : graph_(std::move(graph)),
        strategy_(strategy),
        holders_(holders_of_parameters(graph_, strategy.mesh.pp)),
        readers_(readers_of(graph_)),
        converter_(graph_, strategy.mesh),
        is_written_(graph_.values.size()) {}

  Graph run() {
    for (ValueInfo& value : graph_.values) {
      if (value.lifetime == Lifetime::run) seed(value);
    }
    for (Node& node : std::exchange(graph_.nodes, {})) place(std::move(node));

    Site last{.phase = Phase::update, .stages = std::vector<int>(strategy_.mesh.pp)};
    std::iota(last.stages.begin(), last.stages.end(), 0);
    for (auto& [name, result] : graph_.results) {
      result = converter_.convert(result, blank(result), last);
    }
    return prune(std::move(graph_));
  }

 private:
  [[nodiscard]] Layout blank(ValueId value) const {
    return {.split = std::vector<Axes>(graph_.shape(value).size())};
  }

  // A frozen weight has nothing that ZeRO 1 and 2 split. A cache gets its layout from its writer.
  void seed(ValueInfo& state) const {
    if (state.parameter < 0) return;
    if (!is_frozen(graph_, state) || strategy_.zero == 3)
      state.layout.flat = strategy_.zero_ranks();
    for (const std::string_view role : roles_along(Axis::tp, strategy_)) {
      const auto dim = std::ranges::find(state.type.shape, role, &Dim::name);
      if (dim == state.type.shape.end()) continue;
      state.layout.split[dim - state.type.shape.begin()] = {Axis::tp};
      return;
    }
  }

  [[nodiscard]] std::optional<char> letter_along(Axis axis, const Node& node,
                                                 const Signature& signature) const {
    for (const std::string_view role : roles_along(axis, strategy_)) {
      for (const auto& [operands, words] : {std::pair(&node.inputs, &signature.inputs),
                                            std::pair(&node.outputs, &signature.outputs)}) {
        for (std::size_t i = 0; i < operands->size(); ++i) {
          const Shape& shape = graph_.shape((*operands)[i]);
          for (std::size_t dim = 0; dim < shape.size(); ++dim) {
            const char letter = words->at(i).at(dim);
            const bool is_whole = signature.whole.find(letter) != std::string::npos;
            if (shape[dim].name == role && !is_whole) return letter;
          }
        }
      }
    }
    return std::nullopt;
  }

  // A sum that others read too is reduced for them, and would otherwise be kept in both forms.
  [[nodiscard]] bool passes_partials(const Node& node, Axis axis) const {
    return node.op->linear && std::ranges::all_of(node.inputs, [&](ValueId input) {
             return graph_.values[input].layout.partial.has(axis) && readers_[input].size() == 1;
           });
  }

  [[nodiscard]] Plan plan_for(const Node& node) const {
    Plan plan;
    for (const ValueId input : node.inputs) plan.inputs.push_back(blank(input));
    for (const ValueId output : node.outputs) plan.outputs.push_back(blank(output));

    const Signature signature = node.op->signature(graph_, node);
    for (const Axis axis : all_axes) {
      const auto make_partial = [&](Layout& layout) {
        layout.partial = layout.partial | Axes{axis};
      };
      if (passes_partials(node, axis)) {
        std::ranges::for_each(plan.inputs, make_partial);
        std::ranges::for_each(plan.outputs, make_partial);
      } else if (const std::optional<char> letter = letter_along(axis, node, signature)) {
        for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
          split(plan.inputs[i], signature.inputs[i], *letter, axis);
        }
        for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
          Layout& output = plan.outputs[i];
          if (!split(output, signature.outputs[i], *letter, axis)) make_partial(output);
        }
      }
    }
    return plan;
  }

  [[nodiscard]] bool is_ring(const Node& node) const {
    return strategy_.mesh.cp > 1 && !ring_inputs(node).empty();
  }

  // On the ring, keys and values stay split by length, and so do their gradients.
  static void keep_keys_split(const Node& node, Plan& plan) {
    for (const std::size_t i : ring_inputs(node)) plan.inputs[i].split[1] = {Axis::cp};
    if (node.op != &op::attention_grad) return;
    for (const std::size_t i : {1, 2}) {
      plan.outputs[i].split[1] = {Axis::cp};
      plan.outputs[i].partial = {};
    }
  }

  // What is done to a parameter once a step, each of ZeRO's ranks does to its own part.
  void keep_to_own_part(const Node& node, Plan& plan) const {
    for (const auto& [operands, layouts] :
         {std::pair(&node.inputs, &plan.inputs), std::pair(&node.outputs, &plan.outputs)}) {
      for (std::size_t i = 0; i < operands->size(); ++i) {
        if (graph_.values[(*operands)[i]].parameter >= 0)
          (*layouts)[i].flat = strategy_.zero_ranks();
      }
    }
  }

  // Below ZeRO-3 a weight is gathered once a step, and at it wherever a block needs it.
  ValueId whole_weight(ValueId weight, const Node& reader) {
    const Site once{.phase = Phase::prepare, .stages = holders_[graph_.values[weight].parameter]};
    return converter_.gather_weight(weight, strategy_.zero == 3 ? site_of(reader) : once);
  }

  // The op that makes a gradient may have needed the weight whole, or have read no rows.
  [[nodiscard]] Layout split_like_weight(ValueInfo gradient, Layout layout) const {
    seed(gradient);
    layout.split = gradient.layout.split;
    layout.partial =
        (layout.partial - layout.splitting()) | (axes_of(strategy_.mesh) & Axes{Axis::dp});
    return layout;
  }

  // A sum keeps the layout of its first term. Each pipeline rank that holds it has a part of it.
  void adapt_to_sum(const Node& node, Plan& plan) const {
    const ValueInfo& sum = graph_.values[node.outputs[0]];
    Layout& layout = plan.outputs[0];
    if (node.op == &op::total) {
      layout.partial = axes_of(strategy_.mesh);
    } else if (is_written_[node.outputs[0]]) {
      plan.inputs[0] = layout = sum.layout;
      plan.inputs[0].partial = layout.partial - Axes{Axis::pp};
    } else {
      if (sum.parameter >= 0) plan.inputs[0] = layout = split_like_weight(sum, layout);
      if (sum.parameter >= 0 && strategy_.zero >= 2) {
        plan.inputs[0] = layout = scattered(layout, strategy_.zero_ranks(), strategy_.mesh);
      }
      if ((sum.parameter >= 0 ? holders_[sum.parameter].size() : strategy_.mesh.pp) > 1) {
        layout.partial = layout.partial | Axes{Axis::pp};
      }
    }
  }

  void place(Node node) {
    Plan plan = plan_for(node);
    if (is_ring(node)) keep_keys_split(node, plan);
    if (is_per_step(node.phase)) keep_to_own_part(node, plan);
    if (graph_.values[node.outputs[0]].lifetime == Lifetime::sum) adapt_to_sum(node, plan);

    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (graph_.values[input].layout.flat > plan.inputs[i].flat) input = whole_weight(input, node);
      input = converter_.convert(input, plan.inputs[i], site_of(node));
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      graph_.values[node.outputs[i]].layout = plan.outputs[i];
      is_written_[node.outputs[i]] = true;
    }

    if (!is_ring(node)) {
      converter_.append(std::move(node));
      return;
    }
    for (Node& turn : ring_nodes(graph_, node, strategy_.mesh.cp)) {
      converter_.append(std::move(turn));
    }
  }

  Graph graph_;
  const Strategy& strategy_;
  std::vector<std::vector<int>> holders_;
  std::vector<std::vector<NodeId>> readers_;
  Converter converter_;
  std::vector<bool> is_written_;
};

}  // namespace

Graph shard(Graph graph, const Strategy& strategy) {
  return Sharder(std::move(graph), strategy).run();
}

}  // namespace plait
