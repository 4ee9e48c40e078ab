#include "api/model_check.h"

#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "graph/op.h"

namespace plait {
namespace {

// For each op of graph/ops.h.
const std::map<std::string_view, std::set<std::size_t>>& integer_operands() {
  static const std::map<std::string_view, std::set<std::size_t>> places = {
      {"activate", {}},   {"add", {}},      {"attention", {3, 4}}, {"dropout", {1}},
      {"embedding", {0}}, {"gate", {}},     {"head_loss", {2}},    {"layer_norm", {}},
      {"matmul", {}},     {"rms_norm", {}}, {"rope", {1}},         {"scale", {}},
      {"unstack", {}}};
  return places;
}

std::string describe(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Dim& dim : shape) dims.push_back(text("{} {}", dim.name, dim.size));
  return text("[{}]", join(dims, ", "));
}

bool match(const Dim& a, const Dim& b) {
  const bool is_as_large = a.size * a.readers == b.size * b.readers;
  return is_as_large && (a.name == role::batch) == (b.name == role::batch);
}

void check_node(const Graph& model, const Node& node, const std::set<std::size_t>& integers) {
  const Signature signature = node.op->signature(model, node);
  std::map<char, Dim> by_letter;
  for (std::size_t place = 0; place < node.inputs.size(); ++place) {
    const Type& type = model.values[node.inputs[place]].type;
    const std::string& word = signature.inputs[place];
    const auto reject = [&](const std::string& objection) {
      refuse("the model cannot be built: operand {} of {} is {}, but {}", place + 1, node.op->name,
             describe(type.shape), objection);
    };

    if ((type.dtype == DType::int64) != integers.contains(place)) {
      reject(integers.contains(place) ? "it must hold integers" : "it must not hold integers");
    }
    if (type.shape.size() != word.size()) reject(text("it must have {} dimensions", word.size()));
    for (std::size_t dim = 0; dim < word.size(); ++dim) {
      const Dim& own = type.shape[dim];
      const Dim& other = by_letter.try_emplace(word[dim], own).first->second;
      if (match(own, other)) continue;
      reject(text("its {} must match an earlier operand's {}", describe({own}), describe({other})));
    }
  }
}

}  // namespace

void check_dimensions(const Graph& model) {
  for (const ValueInfo& value : model.values) {
    for (const Dim& dim : value.type.shape) {
      if (dim.size < 1 || dim.readers < 1) {
        refuse("the model's dimension '{}' has {} indices and {} readers; give it one or more",
               dim.name, dim.size, dim.readers);
      }
      if (value.parameter < 0 || (dim.name != role::batch && !is_length(dim.name))) continue;
      refuse(
          "the parameter '{}' has the dimension '{}', which varies with the batch; for learned "
          "positions, look \"positions\" up in a table",
          model.parameters[value.parameter].name, dim.name);
    }
  }
}

void check_operands(const Graph& model) {
  for (const Node& node : model.nodes) {
    const auto integers = integer_operands().find(node.op->name);
    if (integers != integer_operands().end()) check_node(model, node, integers->second);
  }
}

}  // namespace plait
