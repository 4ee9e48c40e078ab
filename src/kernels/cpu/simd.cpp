// Highway includes this file once for each instruction set. All the kernels share it because
// Highway's own headers, which are read as often, take long to compile.
#include "kernels/cpu/simd.h"

#include <array>
#include <utility>

#include "base/error.h"

// AVX-512 with BF16 (on AMD) and without, AVX2, NEON and the baselines. The other sets would add
// compile time and no speed.
#define HWY_DISABLED_TARGETS                                                              \
  (~(HWY_AVX3_ZEN4 | HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | \
     HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/activations.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/attention_grad.h"
#include "kernels/cpu/simd/cross_entropy.h"
#include "kernels/cpu/simd/embeddings.h"
#include "kernels/cpu/simd/few_rows.h"
#include "kernels/cpu/simd/head_loss.h"
#include "kernels/cpu/simd/large_product.h"
#include "kernels/cpu/simd/norms.h"
#include "kernels/cpu/simd/optimizers.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

Kernel find_kernel(std::string_view op) {
  static constexpr auto kernels = std::to_array<std::pair<std::string_view, Kernel>>({
      {"activate", activate},
      {"activate_grad", activate_grad},
      {"adamw", adamw},
      {"add", add},
      {"attention", attention},
      {"attention_grad", attention_grad},
      {"copy", copy},
      {"cross_entropy", cross_entropy},
      {"dropout", dropout},
      {"embedding", embedding},
      {"embedding_grad", embedding_grad},
      {"gate", gate},
      {"gate_grad", gate_grad},
      {"head_loss", head_loss},
      {"layer_norm", layer_norm},
      {"layer_norm_grad", layer_norm_grad},
      {"log_sum_exp", log_sum_exp},
      {"merge_attention", merge_attention},
      {"rms_norm", rms_norm},
      {"rms_norm_grad", rms_norm_grad},
      {"rope", rope},
      {"scale", scale},
      {"sgd", sgd},
      {"sum", sum},
      {"total", total},
  });
  for (const auto& [name, kernel] : kernels) {
    if (name == op) return kernel;
  }
  return nullptr;
}

bool has_pairs() { return multiplies_pairs; }

const char* instruction_set() { return hwy::TargetName(HWY_TARGET); }

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(find_kernel);
HWY_EXPORT(copy_matrix);
HWY_EXPORT(multiply_large);
HWY_EXPORT(multiply_few_rows);
HWY_EXPORT(has_pairs);
HWY_EXPORT(instruction_set);

Kernel find_simd_kernel(std::string_view op) { return HWY_DYNAMIC_DISPATCH(find_kernel)(op); }

void convert(const Team& team, const Matrix& from, const Matrix& to) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(team, from, to);
}

bool has_pair_products() { return HWY_DYNAMIC_DISPATCH(has_pairs)(); }

void multiply_packed(const Team& team, Workspace& workspace, const Product& product) {
  HWY_DYNAMIC_DISPATCH(multiply_large)(team, workspace, product);
}

void multiply_unpacked(Context& context, const Product& product) {
  HWY_DYNAMIC_DISPATCH(multiply_few_rows)(context, product);
}

std::string describe_simd() {
  return text("Highway {}.{} ({})", HWY_MAJOR, HWY_MINOR, HWY_DYNAMIC_DISPATCH(instruction_set)());
}

}  // namespace plait::cpu
#endif
