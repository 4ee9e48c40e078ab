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

// e^x = 2^n e^r, with n whole and |r| ≤ ln(2) / 2. It is 0 below -87.7 and ∞ above 88.4.
HWY_INLINE Vector exponential(Vector x) {
#if HWY_ARCH_X86  // where these give their second operand if it is NaN
  x = hn::Min(splat(89), hn::Max(splat(-88), x));
#else
  x = hn::IfThenElse(x < splat(-88), splat(-88), hn::IfThenElse(x > splat(89), splat(89), x));
#endif

  // Adding 1.5 × 2^23 rounds to a whole number, and leaves n + 127 in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = rounded - rounder;
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded)));

  // ln(2) comes in two parts, the first so short that its product is exact.
  constexpr float ln2_high = 0x1.63p-1F;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const Vector r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));

  // The series' terms go in pairs, so that fewer steps wait for each other.
  const Vector square = r * r;
  Vector series = polynomial(r, 1.F / 720, 1.F / 5040);
  series = hn::MulAdd(series, square, polynomial(r, 1.F / 24, 1.F / 120));
  series = hn::MulAdd(series, square, polynomial(r, 1.F / 2, 1.F / 6));
  return power * (splat(1) + hn::MulAdd(series, square, r));
}

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exponential(hn::Neg(x))); }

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
