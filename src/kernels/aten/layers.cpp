// Norms, embeddings and rotary positions.
#include <ATen/ops/cat.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "kernels/aten/kernels.h"

namespace plait::plain {

void layer_norm(Operands& op) {
  const auto& [x, w, b] = std::tie(op.in[0], op.in[1], op.in[2]);
  const auto [y, mean, rstd] =
      at::native_layer_norm(wide(x), w.sizes(), wide(w), wide(b), op.attributes.number("eps"));
  op.store(0, y);
  op.store(1, mean);
  op.store(2, rstd);
}

void layer_norm_grad(Operands& op) {
  const at::Tensor dy = wide(as_rows(op.in[0]));
  const at::Tensor x = wide(as_rows(op.in[1]));
  const at::Tensor w = wide(op.in[2]);
  const at::Tensor mean = op.in[3].view({-1, 1});
  const at::Tensor rstd = op.in[4].view({-1, 1});

  // ATen reads only the shape and type of the bias, which are those of the weight.
  const auto [dx, dw, db] =
      at::native_layer_norm_backward(dy, x, w.sizes(), mean, rstd, w, w, {true, true, true});
  op.store(0, dx);
  op.store(1, dw);
  op.store(2, db);
}

void rms_norm(Operands& op) {
  const at::Tensor x = wide(op.in[0]);
  const at::Tensor rstd =
      (x.square().mean(-1, /*keepdim=*/true) + op.attributes.number("eps")).rsqrt();
  op.store(0, (x * rstd).mul_(op.in[1]));
  op.store(1, rstd);
}

void rms_norm_grad(Operands& op) {
  const at::Tensor dy = wide(as_rows(op.in[0]));
  const at::Tensor rstd = op.in[3].view({-1, 1});
  const at::Tensor normed = as_rows(op.in[1]) * rstd;
  const at::Tensor dnormed = dy * op.in[2];
  const at::Tensor along = (dnormed * normed).mean(-1, /*keepdim=*/true);

  op.store(0, dnormed.addcmul_(normed, along, -1).mul_(rstd));
  op.store(1, (dy * normed).sum(0));
}

void embedding(Operands& op) {
  const Located rows = locate(op.in[0], op.call.inputs[1].dims[0]);
  at::Tensor y = as_rows(op.out[0]);
  at::index_select_out(y, op.in[1], 0, rows.local);
  y.masked_fill_(rows.outside.unsqueeze(1), 0);
}

void embedding_grad(Operands& op) {
  const at::Tensor ids = op.in[0].flatten();
  const Located rows = locate(ids, op.call.outputs[0].dims[0]);
  const at::Tensor skipped = rows.outside | (ids == op.attributes.integer("padding_row"));
  const at::Tensor dy = wide(as_rows(op.in[1])).masked_fill(skipped.unsqueeze(1), 0);
  add_to_rows(op.running_sum(0), rows.local, dy);
}

void rope(Operands& op) {
  const std::vector<double>& exact = op.attributes.numbers("frequencies");
  const at::Tensor frequencies =
      to_device(std::vector<float>(exact.begin(), exact.end()), op.in[0].device());
  const at::Tensor angles =
      wide(op.in[1]).unsqueeze(-1).unsqueeze(-1) * frequencies;  // [b,s,1,d/2]

  const double scale = op.attributes.number("scale");
  const at::Tensor cos = angles.cos() * scale;
  const at::Tensor sin = angles.sin() * (op.attributes.flag("inverse") ? -scale : scale);

  const std::vector<at::Tensor> halves = op.in[0].chunk(2, -1);
  op.store(0, at::cat({(halves[0] * cos).addcmul_(halves[1], sin, -1),
                       (halves[1] * cos).addcmul_(halves[0], sin)},
                      -1));
}

}  // namespace plait::plain
