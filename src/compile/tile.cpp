// Tiling is splitting in time, and follows the same rule as splitting over ranks: operands with the
// tiled letter are cut, and outputs without it are summed.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compile/passes.h"
#include "graph/op.h"
#include "graph/ops.h"
#include "graph/share.h"

namespace plait {
namespace {

struct Cut {
  std::size_t dim = 0;
  int tiles = 1;

  [[nodiscard]] Type part(Type whole, int tile) const {
    whole.shape[dim].tile = tile;
    whole.shape[dim].tiles = tiles;
    return whole;
  }
};

bool is_over_words(const Shape& shape) { return shape[0].name == role::vocab; }

// Whether tensor parallelism could split the node along either of two letters. It takes one, and so
// may need a dimension whole that other nodes have split.
bool is_contested(const Graph& graph, const Node& node) {
  const Signature signature = node.op->signature(graph, node);
  std::set<char> letters;
  for (const auto& [letter, dim] : lettered_dims(graph, node, signature)) {
    if (has_tensor_role(dim)) letters.insert(letter);
  }
  return letters.size() > 1;
}

// A table of words gets all the tiles. Any other weight gets as many as make its own no larger than
// those of the largest. A tile is a part of what a rank holds, and so has other indices once its
// dimension is gathered. A contested weight is therefore cut only where it is never split.
std::optional<Cut> cut_of(const Shape& shape, bool contested, std::int64_t largest,
                          const Strategy& strategy) {
  const auto may_cut = [&](const Dim& each) { return !contested || !has_tensor_role(each); };
  std::size_t dim = 0;
  std::int64_t tiles = strategy.tiles;
  if (!is_over_words(shape)) {
    tiles = divide_up(element_count(shape), divide_up(largest, tiles));
    if (tiles == 1) return std::nullopt;
    const auto room = [&](const Dim& each) {
      return each.readers == 1 && may_cut(each) ? each.size : 0;
    };
    dim = std::ranges::max_element(shape, {}, room) - shape.begin();
  }
  if (!may_cut(shape[dim])) return std::nullopt;

  // No rank's tile may be empty.
  const std::int64_t most =
      std::max<std::int64_t>(least_tensor_part(shape[dim].size, strategy.mesh), 1);
  return Cut{.dim = dim, .tiles = static_cast<int>(std::min(tiles, most))};
}

// A node is tiled along one letter, so it can take the tiles of only one weight.
bool takes_tiles(const Graph& graph, const Node& node, const ValueInfo& weight) {
  if (node.op == &op::head_loss) return is_over_words(weight.type.shape);
  const auto is_weight = [&](ValueId input) { return graph.values[input].parameter >= 0; };
  return node.op->takes_tiles && std::ranges::count_if(node.inputs, is_weight) == 1;
}

// The exception is a head, whose bias is cut as its matrix is, or neither is.
void match_head_and_bias(const Graph& graph, std::map<int, Cut>& cuts) {
  for (const Node& node : graph.nodes) {
    if (node.op != &op::head_loss || node.inputs.size() < 5) continue;
    const int matrix = graph.values[node.inputs[1]].parameter;
    const int bias = graph.values[node.inputs[4]].parameter;
    if (cuts.contains(matrix) && cuts.contains(bias)) continue;
    cuts.erase(matrix);
    cuts.erase(bias);
  }
}

std::map<int, Cut> cuts_by_parameter(const Graph& graph, const Strategy& strategy) {
  const std::int64_t largest = std::ranges::max(graph.parameters, {}, &Parameter::count).count();
  const auto readers = readers_of(graph);

  std::map<int, Cut> cuts;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& weight = graph.values[id];
    const auto is_able = [&](NodeId reader) {
      return takes_tiles(graph, graph.nodes[reader], weight);
    };
    if (weight.lifetime != Lifetime::run || weight.parameter < 0 ||
        !std::ranges::all_of(readers[id], is_able))
      continue;

    const auto contests = [&](NodeId reader) { return is_contested(graph, graph.nodes[reader]); };
    const bool contested = strategy.mesh.tp > 1 && std::ranges::any_of(readers[id], contests);
    if (const auto cut = cut_of(weight.type.shape, contested, largest, strategy))
      cuts[weight.parameter] = *cut;
  }
  match_head_and_bias(graph, cuts);
  return cuts;
}

class Tiler {
 public:
  Tiler(Graph graph, const Strategy& strategy)
      : cuts_(cuts_by_parameter(graph, strategy)),
        tensor_ranks_(strategy.mesh.tp),
        builder_(std::move(graph)) {}

  Graph run() {
    const std::vector<Node> nodes = std::exchange(graph().nodes, {});
    for (const Node& node : nodes) {
      const bool is_term = graph().values[node.outputs[0]].lifetime == Lifetime::sum;
      if (is_term) sum_of_[node.inputs[0]] = node.outputs[0];
    }
    cut_parameters();

    for (Node node : nodes) {
      if (summed_.contains(node.inputs[0])) continue;
      for (ValueId& input : node.inputs) input = renamed_.contains(input) ? renamed_[input] : input;
      builder_.move_to(node.phase, node.block);
      place(node);
    }
    return prune(std::move(graph()));
  }

 private:
  Graph& graph() { return builder_.graph(); }

  // Replaces each weight that has a cut, and its gradient's sum, with their tiles.
  void cut_parameters() {
    for (ValueId id = 0, end = std::ssize(graph().values); id < end; ++id) {
      const ValueInfo whole = graph().values[id];
      if (!cuts_.contains(whole.parameter)) continue;
      const Cut cut = cuts_.at(whole.parameter);
      const Parameter& parameter = graph().parameters[whole.parameter];
      const bool is_gradient = whole.lifetime == Lifetime::sum;
      if (is_gradient) graph().results.erase(parameter.name);

      for (int tile = 0; tile < cut.tiles; ++tile) {
        ValueInfo part = whole;
        part.type = cut.part(whole.type, tile);
        const ValueId added = tiles_[id].emplace_back(builder_, graph().add(part)).id();
        if (is_gradient) graph().results[gradient_name(parameter, part.type.shape)] = added;
      }
      graph().values[id].lifetime = Lifetime::micro_batch;  // so that it is pruned
    }
  }

  // The cut of a weight, or of a term of its gradient.
  std::optional<Cut> cut_at(ValueId value) {
    const int parameter =
        graph().values[sum_of_.contains(value) ? sum_of_[value] : value].parameter;
    return cuts_.contains(parameter) ? std::optional(cuts_[parameter]) : std::nullopt;
  }

  void place(const Node& node) {
    if (node.op == &op::head_loss && cut_at(node.inputs[1])) return head_in_tiles(node);

    for (const auto& [operands, words] : {std::pair(&node.inputs, &Signature::inputs),
                                          std::pair(&node.outputs, &Signature::outputs)}) {
      for (std::size_t i = 0; i < operands->size(); ++i) {
        if (const std::optional<Cut> cut = cut_at((*operands)[i])) {
          const Signature signature = node.op->signature(graph(), node);
          return in_tiles(node, signature, (signature.*words)[i][cut->dim], cut->tiles);
        }
      }
    }
    graph().nodes.push_back(node);
  }

  // An input for each tile.
  Values parts_of(ValueId id, Cut cut) {
    if (tiles_.contains(id)) return tiles_[id];
    const Value whole = builder_.value(id);
    if (cut.dim == std::string::npos) return Values(cut.tiles, whole);

    std::vector<Type> types;
    types.reserve(cut.tiles);
    for (int tile = 0; tile < cut.tiles; ++tile) types.push_back(cut.part(whole.type(), tile));
    return builder_.emit(op::to_tiles, {}, {whole}, types);
  }

  // Adds one tile's part of `term` to its sum, in place of the node that added the whole.
  void add_term(ValueId term, int tile, Value part) {
    const ValueId sum = sum_of_.at(term);
    builder_.emit_into(op::copy, {}, {part},
                       {tiles_.contains(sum) ? tiles_[sum][tile] : builder_.value(sum)});
    summed_.insert(term);
  }

  void add_part(ValueId whole, int tile, Value part) {
    renamed_[whole] = (tile == 0 ? part : builder_.value(renamed_.at(whole)) + part).id();
  }

  // Products are summed in fp32, and rounded once.
  void add_product(ValueId whole, int tile, int tiles, Value product) {
    graph().values[product.id()].type.dtype = DType::fp32;
    add_part(whole, tile, product);
    const Type type = graph().values[whole].type;
    if (tile + 1 < tiles || type.dtype == DType::fp32) return;
    renamed_[whole] =
        builder_.emit(op::copy, {}, {builder_.value(renamed_.at(whole))}, {type})[0].id();
  }

  // For the ops that take tiles and those of their gradients, which all have one output.
  void in_tiles(const Node& node, const Signature& signature, char letter, int tiles) {
    std::vector<Values> inputs;
    inputs.reserve(node.inputs.size());
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      inputs.push_back(parts_of(node.inputs[i], {signature.inputs[i].find(letter), tiles}));
    }

    const ValueId output = node.outputs[0];
    const Type whole = graph().values[output].type;
    const Cut cut{.dim = signature.outputs[0].find(letter), .tiles = tiles};
    Values parts;
    for (int tile = 0; tile < tiles; ++tile) {
      Values operands;
      for (const Values& input : inputs) operands.push_back(input[tile]);
      const bool is_summed = cut.dim == std::string::npos;
      const Type type = is_summed ? whole : cut.part(whole, tile);
      const Value part = builder_.emit(*node.op, node.attributes, operands, {type})[0];

      if (is_summed && node.op == &op::matmul) {
        add_product(output, tile, tiles, part);
      } else if (is_summed) {
        add_part(output, tile, part);
      } else if (cut_at(output)) {
        add_term(output, tile, part);
      } else {
        parts.push_back(part);
      }
    }
    if (!parts.empty())
      renamed_[output] = builder_.emit(op::from_tiles, {}, parts, {whole})[0].id();
  }

  // The first sweep finds each token's log-sum-exp, and the second the loss and its gradients.
  void head_in_tiles(const Node& head) {
    const Values inputs = builder_.values(head.inputs);  // x, head, labels, weight, bias?
    const Value x = inputs[0];
    const Values weights = tiles_.at(head.inputs[1]);
    const Values biases = inputs.size() > 4 ? tiles_.at(head.inputs[4]) : Values{};
    const Cut cut{.tiles = static_cast<int>(weights.size())};

    Attributes product;
    const auto logits_of = [&](int tile) {
      const Value logits = matmul(x, weights[tile], {.transpose_b = true});
      product = graph().nodes.back().attributes;
      return biases.empty() ? logits : logits + biases[tile];
    };

    const Dim part{.name = role::vocab_part, .size = std::int64_t{tensor_ranks_} * cut.tiles};
    const Type statistics{.dtype = DType::fp32, .shape = {part, x.dim(0), x.dim(1)}};
    Values parts;
    for (int tile = 0; tile < cut.tiles; ++tile) {
      parts.push_back(
          builder_.emit(op::log_sum_exp, {}, {logits_of(tile)}, {cut.part(statistics, tile)})[0]);
    }
    const Value lse = builder_.emit(op::from_tiles, {}, parts, {statistics})[0];

    for (int tile = 0; tile < cut.tiles; ++tile) {
      const Value logits = logits_of(tile);
      const Values loss = builder_.emit(op::cross_entropy, {}, {logits, lse, inputs[2], inputs[3]},
                                        {{.dtype = DType::fp32}, logits.type()});
      const auto gradients_of = [&](const Op& op, const Values& operands) {
        return op.gradient({.attributes = product, .inputs = operands, .gradients = {loss[1]}});
      };

      const Gradients gradients = gradients_of(op::matmul, {x, weights[tile]});
      add_term(head.outputs[0], tile, loss[0]);
      if (head.outputs.size() > 1)
        add_product(head.outputs[1], tile, cut.tiles, gradients[0].value());
      if (head.outputs.size() > 2 && sum_of_.contains(head.outputs[2]))  // it may be frozen
        add_term(head.outputs[2], tile, gradients[1].value());
      if (head.outputs.size() < 4) continue;
      add_term(head.outputs[3], tile, gradients_of(op::add, {logits, biases[tile]})[1].value());
    }
  }

  std::map<int, Cut> cuts_;  // by parameter
  int tensor_ranks_;
  Builder builder_;

  std::map<ValueId, Values> tiles_;     // of weights and sums
  std::map<ValueId, ValueId> sum_of_;   // by term
  std::set<ValueId> summed_;            // the terms that are added tile by tile
  std::map<ValueId, ValueId> renamed_;  // outputs that are now put together from tiles
};

}  // namespace

bool has_weights_to_tile(const Graph& model, const Strategy& strategy) {
  return !cuts_by_parameter(model, strategy).empty();
}

Graph tile(Graph graph, const Strategy& strategy) {
  if (strategy.tiles == 1) return graph;
  return Tiler(std::move(graph), strategy).run();
}

}  // namespace plait
