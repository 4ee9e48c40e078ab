#include "kernels/cpu/matmul.h"

#include "kernels/cpu/simd.h"

namespace plait::cpu {

void matmul(Context& context, const Call& call) {
  const Tensor& a = call.inputs[0];
  const Tensor& b = call.inputs[1];
  const Tensor& y = call.outputs[0];
  const std::size_t depth = call.attributes.integer("depth");
  const bool transpose_a = call.attributes.flag("transpose_a");
  const bool transpose_b = call.attributes.flag("transpose_b");

  const Factor left{as_matrix(a, transpose_a ? depth : a.dims.size() - depth), transpose_a};
  const Factor right{as_matrix(b, transpose_b ? b.dims.size() - depth : depth), transpose_b};
  const std::int64_t columns = right.columns();

  Scratch scratch(context.workspace);
  float* bias = nullptr;
  if (call.inputs.size() > 2) {
    bias = scratch.array<float>(columns);
    convert(context.team, {call.inputs[2], 1, columns}, {bias, 1, columns});
  }

  const Product product{.a = left,
                        .b = right,
                        .y = {y, left.rows(), columns},
                        .bias = bias,
                        .accumulate = y.accumulate};
  constexpr std::int64_t few_rows = 8;
  if (left.rows() <= few_rows && !transpose_a) {
    multiply_unpacked(context, product);
  } else {
    context.gemm.multiply(product);
  }
}

}  // namespace plait::cpu
