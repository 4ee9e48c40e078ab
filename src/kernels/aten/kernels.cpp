#include "kernels/aten/kernels.h"

#include <c10/core/InferenceMode.h>

#include <utility>

#include "base/error.h"
#include "kernels/aten/images.h"

namespace plait::plain {
namespace {

constexpr std::pair<std::string_view, Kernel> kernels[] = {
    {"copy", copy},
    {"add", add},
    {"sum", sum},
    {"scale", scale},
    {"unstack", unstack},
    {"stack", stack},
    {"activate", activate},
    {"activate_grad", activate_grad},
    {"gate", gate},
    {"gate_grad", gate_grad},
    {"layer_norm", layer_norm},
    {"layer_norm_grad", layer_norm_grad},
    {"rms_norm", rms_norm},
    {"rms_norm_grad", rms_norm_grad},
    {"embedding", embedding},
    {"embedding_grad", embedding_grad},
    {"rope", rope},
    {"dropout", dropout},
    {"nested_dropout", nested_dropout},
    {"uniform", uniform},
    {"aten", aten},
    {"aten_grad", aten_grad},
    {"aten_product", aten},
    {"aten_product_grad", aten_grad},
    {"sum_loss", sum_loss},
    {"attention", attention},
    {"attention_grad", attention_grad},
    {"merge_attention", merge_attention},
    {"convolution", convolution},
    {"convolution_input_grad", convolution_input_grad},
    {"convolution_weight_grad", convolution_weight_grad},
    {"max_pool", max_pool},
    {"max_pool_grad", max_pool_grad},
    {"mean_pool", mean_pool},
    {"mean_pool_grad", mean_pool_grad},
    {"edges", edges},
    {"edges_grad", edges_grad},
    {"batch_norm", batch_norm},
    {"batch_norm_grad", batch_norm_grad},
    {"moments", moments},
    {"normalize", normalize},
    {"normalize_sums", normalize_sums},
    {"normalize_grad", normalize_grad},
    {"statistics_step", statistics_step},
    {"as_tokens", as_tokens},
    {"as_tokens_grad", as_tokens_grad},
    {"take", take},
    {"take_grad", take_grad},
    {"matmul", matmul},
    {"head_loss", head_loss},
    {"hits", hits},
    {"log_sum_exp", log_sum_exp},
    {"cross_entropy", cross_entropy},
    {"total", total},
    {"clip", clip},
    {"adamw", adamw},
    {"sgd", sgd},
};

}  // namespace

Kernel find_kernel(std::string_view op) {
  for (const auto& [name, kernel] : kernels) {
    if (name == op) return kernel;
  }
  fail("the op '{}' has no kernel; add one in src/kernels/aten", op);
}

void run(const std::function<void(Operands&)>& kernel, std::string_view op, const Call& call,
         at::Device device) {
  const c10::InferenceMode no_autograd;
  try {
    Operands operands(call, device);
    kernel(operands);
  } catch (const c10::Error& error) {
    fail("the kernel '{}' failed on {}: {}", op, device.str(), error.what_without_backtrace());
  }
}

}  // namespace plait::plain
