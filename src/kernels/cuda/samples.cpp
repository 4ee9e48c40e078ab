#include "kernels/cuda/samples.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <c10/util/accumulate.h>

#include <vector>

#include "kernels/aten/kernels.h"
#include "kernels/aten/scalar_type.h"
#include "kernels/cuda/own_operands.h"

namespace plait::fused {
namespace {

using plain::Operands;
using Use = std::function<void(Operands&)>;

class Sampler {
 public:
  Sampler(DType dtype, at::Device device) : type_(scalar_type(dtype)), device_(device) {}

  // The first row gets half of the terms, and some tokens belong to no row.
  void embedding_grad(const Use& use) {
    const at::Tensor ids = (count_to(300).remainder(20) - 10).clamp_min(0).view({2, 150});
    call({{"padding_row", std::int64_t{1}}}, {ids, wavy({2, 150, 16})}, {wavy({8, 16}, at::kFloat)},
         use);
  }

  // With two documents, a bias, dropout, a shared KV head, and more keys than one warp takes.
  void attention(bool backward, const Use& use) {
    const Attributes attributes{
        {"scale", 0.5}, {"causal", false},         {"window", std::int64_t{0}},
        {"rate", 0.25}, {"salt", std::int64_t{7}}, {"max_distance", std::int64_t{20}}};
    const at::Tensor begins = count_to(300).ge(150).mul(150).repeat({2, 1});
    std::vector<at::Tensor> inputs{wavy({2, 300, 2, 8}), wavy({2, 300, 1, 8}),
                                   wavy({2, 300, 1, 8}), at::stack({begins, begins + 150}, 2),
                                   count_to(2),          wavy({8, 2})};
    const std::vector<at::Tensor> results{wavy({2, 300, 2, 8}), wavy({2, 300, 2}, at::kFloat)};
    if (!backward) return call(attributes, inputs, results, use);
    call(attributes, inputs, results, plain::attention);

    const std::vector<at::Tensor> gradients{inputs[0].clone(), inputs[1].clone(), inputs[2].clone(),
                                            wavy({8, 2}, at::kFloat)};
    inputs.insert(inputs.begin(), {wavy({2, 300, 2, 8}), results[0], results[1]});
    call(attributes, inputs, gradients, use);
  }

 private:
  [[nodiscard]] at::Tensor count_to(std::int64_t end) const {
    return at::arange(end, at::device(device_).dtype(at::kLong));
  }

  // Between -1 and 1, and unlike the last.
  at::Tensor wavy(at::IntArrayRef sizes) { return wavy(sizes, type_); }
  at::Tensor wavy(at::IntArrayRef sizes, at::ScalarType type) {
    const at::Tensor ramp = count_to(c10::multiply_integers(sizes)) + (1000 * ++made_);
    return ramp.square().remainder(9973).sin().to(type).view(sizes);
  }

  void call(const Attributes& attributes, const std::vector<at::Tensor>& inputs,
            const std::vector<at::Tensor>& outputs, const Use& use) const {
    Call call{.attributes = attributes};
    for (const at::Tensor& input : inputs) call.inputs.push_back(operand(input));
    for (const at::Tensor& output : outputs) call.outputs.push_back(operand(output));
    Operands operands(call, device_);
    use(operands);
  }

  at::ScalarType type_;
  at::Device device_;
  int made_ = 0;
};

bool is_of_update(std::string_view op) { return op == "adamw" || op == "sgd" || op == "total"; }

// A first update's moments are all zero, its change of a weight is within the tolerance, and copies
// of the real state might not fit.
void made_up_state(std::string_view op, const Operands& real, const Use& use) {
  const at::Tensor ramp = at::arange(40'000, real.in[0].options());
  const auto scalar = [&](double value) { return ramp.new_full({}, value); };
  const at::ScalarType moments = real.out.back().scalar_type();

  Operands sample = real;
  sample.in = {ramp.sin() + 0.5, scalar(0.5), scalar(0.25), scalar(3)};
  sample.out = {op == "total" ? scalar(1) : ramp.cos(), (ramp * 2).sin().to(moments),
                (ramp.cos() + 1.5).to(moments)};
  sample.out.resize(real.out.size());
  use(sample);
}

}  // namespace

bool has_sample(std::string_view op) {
  return is_of_update(op) || op == "attention" || op == "attention_grad" || op == "embedding_grad";
}

void with_sample(std::string_view op, DType dtype, const Operands& real, const Use& use) {
  if (is_of_update(op)) return made_up_state(op, real, use);
  Sampler sampler(dtype, real.in[0].device());
  if (op == "embedding_grad") return sampler.embedding_grad(use);
  sampler.attention(op == "attention_grad", use);
}

}  // namespace plait::fused
