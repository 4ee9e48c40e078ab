// The pieces of a softmax along a row.
#if defined(PLAIT_SIMD_SOFTMAX_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_SOFTMAX_H
#undef PLAIT_SIMD_SOFTMAX_H
#else
#define PLAIT_SIMD_SOFTMAX_H
#endif

#include <algorithm>
#include <cmath>

#include "kernels/cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// The greatest element, but at least `lowest_float`. It may overlook a NaN; the exponentials do
// not.
inline float row_peak(Elements x, std::int64_t count) {
  Vector peaks = splat(lowest_float);
  for_lanes(count, [&, x](Lanes at) { peaks = hn::Max(peaks, at.pad(at.load(x), lowest_float)); });
  return max_of(peaks);
}

// log(e^a + e^b), which is -∞ if both are.
inline float log_add_exp(float a, float b) {
  if (a == -infinity) return b;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
