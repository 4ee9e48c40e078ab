// Calls any operator through LibTorch's dispatcher, from the text that docs/ops.md describes.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/tensor.h"

namespace plait::plain {

// Words with one space between them.
class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] std::string_view peek() const { return rest_.substr(0, rest_.find(' ')); }
  std::string_view next();

 private:
  std::string_view rest_;
};

// From a name such as "float32".
at::ScalarType type_named(std::string_view name);

// Reads an expression in prefix form over the sizes of the call's inputs, such as "+ @0b 1".
double read_size(Words& words, const Call& call);

// What the words of a call may refer to.
struct CallContext {
  const Call& call;
  std::span<const at::Tensor> tensors;
  at::IntArrayRef result_shape;
  at::Device device;
};

// The tensors that the operator returns, with those of lists in turn.
std::vector<at::Tensor> call_operator(std::string_view text, const CallContext& context);

}  // namespace plait::plain
