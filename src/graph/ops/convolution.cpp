// Convolution and pooling. A convolution splits by the channels that it makes, and reads all those
// of its input. The height is whole until compile/images.h marks the node as `banded`; the rows
// that it then needs of the ranks above and below are its last two inputs.
#include "base/error.h"
#include "graph/image_ops.h"

namespace plait {
namespace {

Signature sliding(const Node& node, std::string_view equation, const std::string& whole) {
  return einsum(equation, node.attributes.flag("banded") ? whole : whole + "h");
}

double convolution_flops(const Shape& output, const Shape& weight) {
  return 2.0 * static_cast<double>(element_count(output)) *
         static_cast<double>(element_count(weight)) / static_cast<double>(weight[0].size);
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

Values after(Value first, Values rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

const Op convolution_input_grad_op{
    .name = "convolution_input_grad",
    .signature = [](const Graph&,
                    const Node& node) { return sliding(node, "bhwo,oikl->bhwi,bhwi,bhwi", "wi"); },
    .flops =
        [](const Graph& graph, const Node& node) {
          return convolution_flops(graph.shape(node.inputs[0]), graph.shape(node.inputs[1]));
        },
};

const Op convolution_weight_grad_op{
    .name = "convolution_weight_grad",
    .signature = [](const Graph&,
                    const Node& node) { return sliding(node, "bhwo,bhwi,bhwi,bhwi->oikl", "wi"); },
    .flops =
        [](const Graph& graph, const Node& node) {
          return convolution_flops(graph.shape(node.inputs[0]), graph.shape(node.outputs[0]));
        },
    .first_summable = 0,
};

Gradients convolution_gradient(const Backward& b) {
  Values band = b.inputs;  // the image and its halos
  band.erase(band.begin() + 1);
  const Values of_band = b.builder().emit(convolution_input_grad_op, b.attributes,
                                          {b.gradient(), b.inputs[1]}, types_of(band));
  const Value of_weight = b.builder().emit(convolution_weight_grad_op, b.attributes,
                                           after(b.gradient(), band), {b.gradient_type(1)})[0];

  Gradients gradients(of_band.begin(), of_band.end());
  gradients.insert(gradients.begin() + 1, of_weight);
  return gradients;
}

Signature pooling(const Graph& /*graph*/, const Node& node) {
  return sliding(node, "bhwc,bhwc,bhwc,bhwc->bhwc,bhwc,bhwc", "w");
}

const Op max_pool_grad_op{.name = "max_pool_grad", .signature = pooling};

const Op edges_grad_op{.name = "edges_grad"};

const Op mean_pool_grad_op{
    .name = "mean_pool_grad",
    .signature = [](const Graph&, const Node&) { return einsum("bsc->bhwc"); },
};

const Op mean_pool_op{
    .name = "mean_pool",
    .signature = [](const Graph&, const Node&) { return einsum("bhwc->bsc"); },
    .gradient = [](const Backward& b) -> Gradients {
      return {b.builder().emit(mean_pool_grad_op, {}, {b.gradient()}, {b.gradient_type(0)})[0]};
    },
};

Type slid(Value x, const Window& window) {
  Type type = x.type();
  for (const std::size_t side : {1, 2}) {
    const std::int64_t room = type.shape[side].size + (2 * window.padding) - window.size;
    if (room < 0) {
      refuse("an image of {} x {} is smaller than the model's window of {}; use larger images",
             x.dim(1).size, x.dim(2).size, window.size);
    }
    type.shape[side].size = (room / window.stride) + 1;
  }
  return type;
}

}  // namespace

const Op op::convolution{
    .name = "convolution",
    .signature = [](const Graph&,
                    const Node& node) { return sliding(node, "bhwi,oikl,bhwi,bhwi->bhwo", "wi"); },
    .gradient = convolution_gradient,
    .flops =
        [](const Graph& graph, const Node& node) {
          return convolution_flops(graph.shape(node.outputs[0]), graph.shape(node.inputs[1]));
        },
};

const Op op::max_pool{
    .name = "max_pool",
    .signature = pooling,
    .gradient = [](const Backward& b) -> Gradients {
      const Values all = b.builder().emit(max_pool_grad_op, b.attributes,
                                          after(b.gradient(), b.inputs), types_of(b.inputs));
      return {all.begin(), all.end()};
    },
};

// The first and the last rows of each rank's band.
const Op op::edges{
    .name = "edges",
    .gradient = [](const Backward& b) -> Gradients {
      const Values both = {b.gradients[0].value(), b.gradients[1].value()};
      return {b.builder().emit(edges_grad_op, {}, both, {b.gradient_type(0)})[0]};
    },
};

Value convolution(Value x, Value weight, std::int64_t stride, std::int64_t padding) {
  if (weight.dim(1) != x.dim(3) || weight.dim(2).size != weight.dim(3).size) {
    fail("convolution: the weight must be [out, {}, size, size]", x.dim(3).name);
  }
  const Window window{.size = weight.dim(2).size, .stride = stride, .padding = padding};
  Type type = slid(x, window);
  type.shape[3] = weight.dim(0);
  return x.builder().emit(op::convolution, window.attributes(), {x, weight}, {type})[0];
}

Value max_pool(Value x, const Window& window) {
  return x.builder().emit(op::max_pool, window.attributes(), {x}, {slid(x, window)})[0];
}

Value mean_pool(Value x) {
  const Shape shape = {x.dim(0), {"one", 1}, {"embed", x.dim(3).size}};
  return x.builder().emit(mean_pool_op, {}, {x}, {{.dtype = x.dtype(), .shape = shape}})[0];
}

Ops convolution_ops() {
  return {&op::convolution,
          &convolution_input_grad_op,
          &convolution_weight_grad_op,
          &op::max_pool,
          &max_pool_grad_op,
          &mean_pool_op,
          &mean_pool_grad_op,
          &op::edges,
          &edges_grad_op};
}

}  // namespace plait
