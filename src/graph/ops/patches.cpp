// What joins images to transformers: patches become tokens, and some of those are taken out again.
#include "graph/image_ops.h"

namespace plait {
namespace {

const Op as_tokens_grad_op{
    .name = "as_tokens_grad",
    .signature = [](const Graph&, const Node&) { return einsum("bse->bhwe,e", "shw"); },
    .first_summable = 1,
};

const Op as_tokens_op{
    .name = "as_tokens",
    .signature = [](const Graph&, const Node&) { return einsum("bhwe,e->bse", "shw"); },
    .gradient = [](const Backward& b) -> Gradients {
      std::vector<Type> types = {b.gradient_type(0)};
      if (b.inputs.size() > 1) types.push_back(b.gradient_type(1));
      const Values all = b.builder().emit(as_tokens_grad_op, {}, {b.gradient()}, types);
      return {all.begin(), all.end()};
    },
};

const Op take_grad_op{
    .name = "take_grad",
    .signature = [](const Graph&, const Node&) { return einsum("bse,bs->bte", "t"); },
};

const Op take_op{
    .name = "take",
    .signature = [](const Graph&, const Node&) { return einsum("bte,bs->bse", "t"); },
    .gradient = [](const Backward& b) -> Gradients {
      return {
          b.builder().emit(take_grad_op, {}, {b.gradient(), b.inputs[1]}, {b.gradient_type(0)})[0]};
    },
};

}  // namespace

Value as_tokens(Value x, std::optional<Value> first) {
  Values inputs = {x};
  if (first) inputs.push_back(*first);
  const Dim tokens{role::source, (x.dim(1).size * x.dim(2).size) + (first ? 1 : 0)};
  const Type type{.dtype = x.dtype(), .shape = {x.dim(0), tokens, x.dim(3)}};
  return x.builder().emit(as_tokens_op, {}, inputs, {type})[0];
}

Value take(Value x, Value places) {
  const Type type{.dtype = x.dtype(), .shape = places.shape() + Shape{x.dim(2)}};
  return x.builder().emit(take_op, {}, {x, places}, {type})[0];
}

Ops patch_ops() { return {&as_tokens_op, &as_tokens_grad_op, &take_op, &take_grad_op}; }

}  // namespace plait
