// Batch normalization. In training each rank takes the `moments` of its own pixels, as one part of
// a value [replica, band, 3, channels]. `normalize` reads the parts of all bands, and of its own
// replica or of all, so the signature alone decides whether batch norm is synchronized.
//
// A running statistic is learned as a weight is. Its gradient is its distance from the batch's
// statistic, so it is summed, split and offloaded like any other, and recomputation cannot apply it
// twice. Its update is a step of plain SGD at the usual momentum, and another scales the gradient.
#include "graph/image_ops.h"
#include "graph/ops.h"

namespace plait {
namespace {

// In `equation`, '*' stands for the parts that a rank reads.
Signature over_parts(const Node& node, std::string_view equation) {
  const char* parts = node.attributes.flag("synchronized") ? "pqmc" : "bqmc";
  return einsum(spelled_out(equation, parts));
}

const Op batch_norm_grad_op{
    .name = "batch_norm_grad",
    .signature = [](const Graph&, const Node&) { return einsum("bhwc,bhwc,c,c,c->bhwc,c,c"); },
    .first_summable = 1,
};

const Op normalize_sums_op{
    .name = "normalize_sums",
    .signature =
        [](const Graph&, const Node& node) {
          return over_parts(node, "bhwc,bhwc,*,c,c,->bhmc,c,c,c,c");
        },
    .first_summable = 1,
};

const Op normalize_grad_op{
    .name = "normalize_grad",
    .signature = [](const Graph&,
                    const Node& node) { return over_parts(node, "bhwc,bhwc,c,*,*->bhwc"); },
};

// The gradient of x includes what reaches it through the moments.
Gradients normalize_gradient(const Backward& b) {
  Builder& builder = b.builder();
  const Value x = b.inputs[0];
  const Value moments = b.inputs[5];
  Value row_weight = builder.input("loss_weight", {.dtype = DType::fp32}, Lifetime::step);
  if (b.attributes.all().contains("momentum") &&
      b.attributes.number("momentum") != usual_momentum) {
    row_weight = row_weight * (b.attributes.number("momentum") / usual_momentum);
  }

  Type sums = moments.type();
  sums.shape[2].size = 2;
  const Type vector = b.gradient_type(1);
  const Values all = builder.emit(normalize_sums_op, b.attributes,
                                  {b.gradient(), x, moments, b.inputs[3], b.inputs[4], row_weight},
                                  {sums, vector, vector, vector, vector});
  const Value dx = builder.emit(normalize_grad_op, b.attributes,
                                {b.gradient(), x, b.inputs[1], moments, all[0]}, {x.type()})[0];
  return {dx, all[1], all[2], all[3], all[4]};
}

}  // namespace

const Op op::batch_norm{
    .name = "batch_norm",
    .signature = [](const Graph&, const Node&) { return einsum("bhwc,c,c,c,c->bhwc"); },
    .gradient = [](const Backward& b) -> Gradients {
      const Values all =
          b.builder().emit(batch_norm_grad_op, b.attributes,
                           {b.gradient(), b.inputs[0], b.inputs[1], b.inputs[3], b.inputs[4]},
                           {b.gradient_type(0), b.gradient_type(1), b.gradient_type(2)});
      return {all.begin(), all.end()};
    },
};

const Op op::moments{
    .name = "moments",
    .signature = [](const Graph&, const Node&) { return einsum("bhwc->bhmc"); },
};

// It has the inputs of `batch_norm`, and then the moments.
const Op op::normalize{
    .name = "normalize",
    .signature = [](const Graph&,
                    const Node& node) { return over_parts(node, "bhwc,c,c,c,c,*->bhwc"); },
    .gradient = normalize_gradient,
};

// The factor and the rate with which `sgd` updates a running statistic.
const Op op::statistics_step{.name = "statistics_step"};

Value batch_norm(Value x, const BatchNorm& norm, double eps, bool synchronized) {
  const Values inputs = {x, norm.weight, norm.bias, norm.running_mean, norm.running_variance};
  const Attributes attributes{{"eps", eps}, {"synchronized", synchronized}};
  return x.builder().emit(op::batch_norm, attributes, inputs, {x.type()})[0];
}

Ops batch_norm_ops() {
  return {&op::batch_norm,    &batch_norm_grad_op, &op::moments,        &op::normalize,
          &normalize_sums_op, &normalize_grad_op,  &op::statistics_step};
}

}  // namespace plait
