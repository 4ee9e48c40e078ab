// Functions of each lane of a vector. All of them pass a NaN on, which the finite check relies on
// and Highway's own do not promise.
#if defined(PLAIT_SIMD_FUNCTIONS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_FUNCTIONS_H
#undef PLAIT_SIMD_FUNCTIONS_H
#else
#define PLAIT_SIMD_FUNCTIONS_H
#endif

#include <cstdint>
#include <numbers>

#include "kernels/cpu/simd/vector.h"
#include "kernels/dropout.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// Takes the coefficients from the constant one up.
template <typename... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// 2^x for x from 0 to 1, by the quintic whose relative error is least: 8.3e-8.
HWY_INLINE Vector power_of_fraction(Vector x) {
  return polynomial(x, 1, 0.693151312F, 0.24016445F, 0.0557999139F, 0.00901702925F, 0.00186713057F);
}

// 2^x. It is 0 below -126, since some CPUs are very slow with subnormal numbers.
HWY_INLINE Vector power_of_two(Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return {_mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x.raw, splat(-126).raw, _CMP_NLT_UQ),
                                 power_of_fraction(fraction).raw, x.raw)};
#else
#if HWY_ARCH_X86  // where these give their second operand if it is NaN
  x = hn::Min(splat(128), hn::Max(splat(-127), x));
#else
  x = hn::IfThenElse(x < splat(-127), splat(-127), hn::IfThenElse(x > splat(128), splat(128), x));
#endif
  // Adding 2^23 leaves a whole number in the lowest bits, from where it becomes the exponent.
  const Vector whole = hn::Floor(x);
  const WordVector exponent = hn::BitCast(Words(), whole + splat(0x1p23F + 127));
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(exponent)) * power_of_fraction(x - whole);
#endif
}

inline constexpr float log2_of_e = std::numbers::log2e_v<float>;

// Rounding the product adds about as much error as the rounding of `x` itself did.
HWY_INLINE Vector exponential(Vector x) { return power_of_two(x * splat(log2_of_e)); }

HWY_INLINE Vector sigmoid(Vector x) {
  return splat(1) / (splat(1) + power_of_two(x * splat(-log2_of_e)));
}

// `dropout_draw` for each of these indices.
HWY_INLINE WordVector dropout_draws(std::uint64_t key, WordVector indices) {
  const auto word = [](std::uint64_t low) {
    return hn::Set(Words(), static_cast<std::uint32_t>(low));
  };

  WordVector x = hn::Xor((indices * word(dropout_step)) + word(key), word(key >> 32U));
  x = hn::Xor(x, hn::ShiftRight<16>(x)) * word(dropout_first_multiplier);
  x = hn::Xor(x, hn::ShiftRight<15>(x)) * word(dropout_second_multiplier);
  return hn::ShiftRight<32 - dropout_bits>(x);
}

// `Dropout::factor` for the elements with these indices.
HWY_INLINE Vector dropout_factors(const Dropout& dropout, std::uint64_t key, WordVector indices) {
  const auto dropped = dropout_draws(key, indices) < hn::Set(Words(), dropout.threshold);
  return hn::IfThenZeroElse(hn::RebindMask(Floats(), dropped), splat(dropout.gain));
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
