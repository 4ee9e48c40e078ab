// All that the compiler knows of an op. The declarations are in graph/ops/.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/builder.h"

namespace plait {

// A letter for each dimension of each operand, as in einsum. Dimensions with the same letter are
// split together, and an output that lacks a split letter is a partial sum.
struct Signature {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string whole;  // the letters that cannot be split
};

// From text such as "bs,ve->bse".
Signature einsum(std::string_view equation, std::string whole = "");

// The equation with these letters in the place of each '*'.
std::string spelled_out(std::string_view equation, std::string_view star);

// `count` consecutive letters.
std::string letters(std::size_t count, char first = 'A');

// Every operand has the last dimensions of the largest one.
Signature broadcasting(const Graph& graph, const Node& node);

// Each dimension of each of the node's inputs, after its letter.
std::vector<std::pair<char, Dim>> lettered_dims(const Graph& graph, const Node& node,
                                                const Signature& signature);

// A node, as its gradient rule sees it.
struct Backward {
  const Attributes& attributes;
  Values inputs;
  Values outputs;
  std::vector<std::optional<Value>> gradients;  // of the outputs that the loss depends on

  [[nodiscard]] Builder& builder() const { return inputs.front().builder(); }
  [[nodiscard]] Value gradient() const { return gradients.front().value(); }

  // The type of an input's gradient. A parameter's is fp32, whatever it is computed in.
  [[nodiscard]] Type gradient_type(std::size_t input) const;

  // For a kernel that sums it in fp32 even if the input is computed, as Gemma's 1 + w is.
  [[nodiscard]] Type sum_type(std::size_t input) const {
    return {.dtype = DType::fp32, .shape = inputs[input].shape()};
  }
};

// One for each input. Those left out, or empty, have none.
using Gradients = std::vector<std::optional<Value>>;

// An output that may take over the buffer of an input.
struct InPlace {
  int input = 0;
  int output = 0;
};

struct Op {
  std::string_view name;
  Signature (*signature)(const Graph&, const Node&) = broadcasting;
  Gradients (*gradient)(const Backward&) = nullptr;

  // Over all ranks. Ops without this are bound by the bytes of their operands.
  double (*flops)(const Graph&, const Node&) = nullptr;

  // Partial sums may pass through unreduced, if all its inputs are partial.
  bool linear = false;

  // It moves data between ranks, so it is started and waited for.
  bool transfer = false;

  // A weight that only such ops read may be cut into tiles, along any dimension.
  bool takes_tiles = false;

  // Its gradient rule takes the outputs' gradients in any type, and not only in the outputs' own.
  bool converts_gradients = false;

  // From this output on, the fp32 ones can be added to a sum as they are computed.
  std::optional<int> first_summable;

  std::optional<InPlace> in_place;
};

// The ops that passes look for or emit by themselves.
namespace op {
extern const Op add, copy, matmul, attention, attention_grad, merge_attention;
extern const Op head_loss, log_sum_exp, cross_entropy, hits, sum_loss;
extern const Op remember, pick;
extern const Op total, clip, adamw, sgd;
extern const Op reshard, to_tiles, from_tiles;
extern const Op all_reduce, all_gather, reduce_scatter, shift, send, receive;
}  // namespace op

// Whether the model's loss is no sum over its rows, as with a contrastive one.
bool mixes_rows(const Graph& model);

using Ops = std::vector<const Op*>;

// Each file in graph/ops/ lists its own.
Ops arithmetic_ops();
Ops activation_ops();
Ops attention_ops();
Ops batch_norm_ops();
Ops convolution_ops();
Ops decoding_ops();
Ops embedding_ops();
Ops imported_ops();
Ops loss_ops();
Ops matmul_ops();
Ops norm_ops();
Ops optimizer_ops();
Ops patch_ops();
Ops transfer_ops();

Ops all_ops();

}  // namespace plait
