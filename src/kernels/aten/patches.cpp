// From an image's patches to tokens, and from those to the places that read them.
#include <ATen/ops/arange.h>

#include "kernels/aten/images.h"

namespace plait::plain {
namespace {

// The last tokens, which are the patches, in the shape of their image.
at::Tensor patches_in(const at::Tensor& tokens, const at::Tensor& image) {
  const std::int64_t patches = image.size(1) * image.size(2);
  return tokens.narrow(1, -patches, patches).view(image.sizes());
}

// Where each place is among the vectors of all rows of x [batch, source, embed].
Located locate_places(const at::Tensor& places, const at::Tensor& x) {
  const at::Tensor starts = at::arange(x.size(0), places.options()).unsqueeze(1) * x.size(1);
  return {.local = (places.clamp_min(0) + starts).flatten(), .outside = (places < 0).view({-1, 1})};
}

}  // namespace

void as_tokens(Operands& op) {
  patches_in(op.out[0], op.in[0]).copy_(op.in[0]);
  if (op.in.size() > 1) op.out[0].select(1, 0).copy_(op.in[1]);
}

void as_tokens_grad(Operands& op) {
  op.out[0].copy_(patches_in(op.in[0], op.out[0]));
  if (op.out.size() > 1) op.store(1, op.in[0].select(1, 0).sum(0, /*keepdim=*/false, at::kFloat));
}

void take(Operands& op) {
  const Located places = locate_places(op.in[1], op.in[0]);
  op.store(0, as_rows(op.in[0]).index_select(0, places.local).masked_fill_(places.outside, 0));
}

void take_grad(Operands& op) {
  const Located places = locate_places(op.in[1], op.out[0]);
  const at::Tensor dy = as_rows(op.in[0]).masked_fill(places.outside, 0);
  op.store(0, sum_into(dy, 0, places.local, as_rows(op.out[0]).size(0)));
}

}  // namespace plait::plain
