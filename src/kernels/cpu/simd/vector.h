// Vectors of fp32, and how to walk an array of any floating-point type with them. The type is a
// branch at each load and store. The compiler takes it out of most loops, and `with_type` out of
// the longer ones, so no kernel is written once for each type.
//
// This folder is read once for each instruction set, so its headers have Highway's toggling guard,
// or none where only simd.cpp includes them.
#if defined(PLAIT_SIMD_VECTOR_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_VECTOR_H
#undef PLAIT_SIMD_VECTOR_H
#else
#define PLAIT_SIMD_VECTOR_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/cpu/context.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using WordVector = hn::Vec<Words>;

inline constexpr std::int64_t lane_count = hn::MaxLanes(Floats());
inline constexpr bool has_32_registers = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

// Where the search for a maximum starts. Unlike -∞, it can be subtracted from -∞.
inline constexpr float lowest_float = std::numeric_limits<float>::lowest();

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(Vector vector) { return hn::ReduceSum(Floats(), vector); }
HWY_INLINE float max_of(Vector vector) { return hn::ReduceMax(Floats(), vector); }

// Left to itself, GCC reorders the products and then copies sums between registers.
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sum.raw = raw;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Whether there is `add_pair_products`.
inline constexpr bool multiplies_pairs = HWY_TARGET == HWY_AVX3_ZEN4;

// Each lane of `a` and `b` holds two numbers in bf16, and its sum gets both products.
#if HWY_TARGET == HWY_AVX3_ZEN4
HWY_INLINE void add_pair_products(Vector& sum, Vector a, Vector b) {
  auto raw = sum.raw;
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sum.raw = raw;
}
#else
void add_pair_products(Vector& sum, Vector a, Vector b);
#endif

template <bool is_paired>
HWY_INLINE void add_step(Vector& sum, Vector a, Vector b) {
  if constexpr (is_paired) {
    add_pair_products(sum, a, b);
  } else {
    add_product(sum, a, b);
  }
}

#if HWY_TARGET == HWY_SSE2
// SSE2 has no instructions for these, and Highway's stand-in for fp16 turns ∞ and NaN into numbers.
template <typename Narrow>
inline constexpr DType dtype_of =
    std::is_same_v<Narrow, hwy::float16_t> ? DType::fp16 : DType::bf16;

template <typename Narrow>
HWY_NOINLINE Vector load_narrow(const std::byte* from) {
  std::array<float, lane_count> values{};
  widen(from, dtype_of<Narrow>, values);
  return hn::LoadU(Floats(), values.data());
}

template <typename Narrow>
HWY_NOINLINE void store_narrow(std::byte* to, Vector vector) {
  std::array<float, lane_count> values{};
  hn::StoreU(vector, Floats(), values.data());
  narrow(values, dtype_of<Narrow>, to);
}
#else
template <typename Narrow>
HWY_INLINE Vector load_narrow(const std::byte* from) {
  const auto* elements = reinterpret_cast<const Narrow*>(from);
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<Narrow, Floats>(), elements));
}

template <typename Narrow>
HWY_INLINE void store_narrow(std::byte* to, Vector vector) {
  const hn::Rebind<Narrow, Floats> narrow;
  hn::StoreU(hn::DemoteTo(narrow, vector), narrow, reinterpret_cast<Narrow*>(to));
}
#endif

HWY_INLINE Vector load_whole(Elements from, std::int64_t index) {
  if (from.dtype == DType::fp32) return hn::LoadU(Floats(), from.floats() + index);
  if (from.dtype == DType::bf16) return load_narrow<hwy::bfloat16_t>(from.data + (2 * index));
  return load_narrow<hwy::float16_t>(from.data + (2 * index));
}

HWY_INLINE void store_whole(Elements to, std::int64_t index, Vector vector) {
  if (to.dtype == DType::fp32) {
    hn::StoreU(vector, Floats(), to.floats() + index);
  } else if (to.dtype == DType::bf16) {
    store_narrow<hwy::bfloat16_t>(to.data + (2 * index), vector);
  } else {
    store_narrow<hwy::float16_t>(to.data + (2 * index), vector);
  }
}

HWY_NOINLINE inline Vector load_part(Elements from, std::int64_t count) {
  alignas(float) std::array<std::byte, sizeof(Vector)> padded{};
  std::memcpy(padded.data(), from.data, count * size_of(from.dtype));
  return load_whole({padded.data(), from.dtype}, 0);
}

HWY_NOINLINE inline void store_part(Elements to, std::int64_t count, Vector vector) {
  alignas(float) std::array<std::byte, sizeof(Vector)> padded{};
  store_whole({padded.data(), to.dtype}, 0, vector);
  std::memcpy(to.data, padded.data(), count * size_of(to.dtype));
}

// The place of one vector in an array. The last may be short, and its other lanes load as zero.
struct Lanes {
  std::int64_t index = 0;
  std::int64_t count = lane_count;

  [[nodiscard]] HWY_INLINE Vector load(Elements from) const {
    return count == lane_count ? load_whole(from, index) : load_part(from + index, count);
  }

  HWY_INLINE void store(Elements to, Vector vector) const {
    if (count == lane_count) {
      store_whole(to, index, vector);
    } else {
      store_part(to + index, count, vector);
    }
  }

  HWY_INLINE void add_to(float* to, Vector vector) const { store(to, load(to) + vector); }

  // Puts `filler` in the lanes beyond the array's end.
  [[nodiscard]] HWY_INLINE Vector pad(Vector vector, float filler) const {
    if (count == lane_count) return vector;
    return hn::IfThenElse(hn::FirstN(Floats(), count), vector, splat(filler));
  }
};

// Calls `body(Lanes)` over [0, count). Inlining it twice leaves no test of the count in the loop.
template <typename Body>
HWY_INLINE HWY_FLATTEN void for_lanes(std::int64_t count, Body body) {
  std::int64_t index = 0;
  for (; index + lane_count <= count; index += lane_count) body(Lanes{index, lane_count});
  if (index < count) body(Lanes{index, count % lane_count});
}

// The same for an array that is padded to whole vectors.
template <typename Body>
HWY_INLINE HWY_FLATTEN void for_whole_lanes(std::int64_t count, Body body) {
  for (std::int64_t index = 0; index < count; index += lane_count) body(Lanes{index, lane_count});
}

// The same on all the threads.
template <typename Body>
void for_lanes(const Team& team, std::int64_t count, Body body) {
  team.split(divide_up(count, lane_count), lane_count, [&](Range vectors, int /*thread*/) {
    const std::int64_t first = vectors.begin * lane_count;
    for_lanes(std::min(vectors.end * lane_count, count) - first,
              [first, body](Lanes at) { body(Lanes{first + at.index, at.count}); });
  });
}

// Calls `body` with `value`, which is one of these, as a constant. Nothing in it then tests that.
template <auto first, auto... others, typename Body>
HWY_INLINE void with_constant(decltype(first) value, Body body) {
  if constexpr (sizeof...(others) > 0) {
    if (value != first) return with_constant<others...>(value, body);
  }
  body(std::integral_constant<decltype(first), first>());
}

template <typename Body>
HWY_INLINE void with_type(DType dtype, Body body) {
  with_constant<DType::fp32, DType::bf16, DType::fp16>(dtype, body);
}

// The sum of `term(Lanes)` over [0, count).
template <typename Term>
HWY_INLINE float sum_lanes(std::int64_t count, Term term) {
  Vector sums = splat(0);
  for_lanes(count, [&](Lanes at) { sums += at.pad(term(at), 0); });
  return sum_of(sums);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
