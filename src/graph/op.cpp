#include "graph/op.h"

#include <algorithm>
#include <numeric>

namespace plait {
namespace {

std::vector<std::string> split_at_commas(std::string_view list) {
  std::vector<std::string> words(1);
  for (const char c : list) {
    if (c == ',') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

}  // namespace

Signature einsum(std::string_view equation, std::string whole) {
  const std::size_t arrow = equation.find("->");
  return {.inputs = split_at_commas(equation.substr(0, arrow)),
          .outputs = split_at_commas(equation.substr(arrow + 2)),
          .whole = std::move(whole)};
}

std::string spelled_out(std::string_view equation, std::string_view star) {
  std::string full;
  for (const char& c : equation) full += c == '*' ? star : std::string_view(&c, 1);
  return full;
}

std::string letters(std::size_t count, char first) {
  std::string word(count, ' ');
  std::iota(word.begin(), word.end(), first);
  return word;
}

Signature broadcasting(const Graph& graph, const Node& node) {
  const auto words = [&](const std::vector<ValueId>& operands) {
    std::vector<std::string> result;
    for (const ValueId value : operands) {
      result.push_back(letters(graph.shape(value).size()));
      std::ranges::reverse(result.back());  // so the last dimension is always 'A'
    }
    return result;
  };
  return {.inputs = words(node.inputs), .outputs = words(node.outputs)};
}

std::vector<std::pair<char, Dim>> lettered_dims(const Graph& graph, const Node& node,
                                                const Signature& signature) {
  std::vector<std::pair<char, Dim>> dims;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Shape& shape = graph.shape(node.inputs[i]);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      dims.emplace_back(signature.inputs[i][dim], shape[dim]);
    }
  }
  return dims;
}

Type Backward::gradient_type(std::size_t input) const {
  const ValueInfo& value = builder().graph().values[inputs[input].id()];
  return {.dtype = value.parameter >= 0 ? DType::fp32 : value.type.dtype,
          .shape = value.type.shape};
}

bool mixes_rows(const Graph& model) {
  const auto row_dims = [&](ValueId value) {
    return std::ranges::count(model.shape(value), role::batch, &Dim::name);
  };
  const auto mixes = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, row_dims) && row_dims(node.outputs[0]) != 1;
  };
  return row_dims(model.nodes.back().inputs[0]) != 1 ||
         std::any_of(model.nodes.begin(), model.nodes.end() - 1, mixes);
}

Ops all_ops() {
  Ops all;
  for (const Ops& some :
       {arithmetic_ops(), activation_ops(), attention_ops(), decoding_ops(), embedding_ops(),
        batch_norm_ops(), convolution_ops(), patch_ops(), imported_ops(), loss_ops(), matmul_ops(),
        norm_ops(), optimizer_ops(), transfer_ops()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

}  // namespace plait
