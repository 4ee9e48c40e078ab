#include "kernels/cpu/instruction_sets.h"

#include <hwy/targets.h>

namespace plait::cpu {

// Each set lets the compiler use further extensions, which all CPUs with these have.
std::int64_t instruction_sets() {
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx3 = has_avx2 && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  const bool is_zen4 = has_avx3 && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
  return HWY_SSE2 | (has_avx2 ? HWY_AVX2 : 0) | (has_avx3 ? HWY_AVX3 : 0) |
         (is_zen4 ? HWY_AVX3_ZEN4 : 0);
#else
  return HWY_STATIC_TARGET;
#endif
}

}  // namespace plait::cpu

// All that Highway's dispatch takes from its library. Hidden, since a program may load that too.
#ifdef HWY_HEADER_ONLY
namespace hwy {

[[gnu::visibility("hidden")]] std::int64_t SupportedTargets() {
  return plait::cpu::instruction_sets();
}

[[gnu::visibility("hidden")]] ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
#endif
