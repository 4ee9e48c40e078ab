// How the bodies of Plait's own GPU kernels read and write. They compile for the host too, where
// the tests run them.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/dtype.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define PLAIT_ANYWHERE __host__ __device__ __forceinline__
#else
#define PLAIT_ANYWHERE inline
#endif

namespace plait::fused {

// A thread moves this much at once, which keeps enough bytes in flight.
inline constexpr int pack_bytes = 16;

// What a kernel is compiled for. A branch on either would hold each load up until the last is done.
struct Format {
  DType dtype = DType::fp32;  // of all the body's `Values`
  bool packed = false;        // every row starts and ends on a pack, or else a pack is one element

  [[nodiscard]] constexpr int pack_size() const {
    return packed ? pack_bytes / static_cast<int>(size_of(dtype)) : 1;
  }
};

// An array of the format's type.
struct Values {
  void* data = nullptr;  // null for an operand that is left out
  std::int64_t start = 0;

  PLAIT_ANYWHERE explicit operator bool() const { return data != nullptr; }
  PLAIT_ANYWHERE Values operator+(std::int64_t count) const { return {data, start + count}; }
};

template <DType dtype>
PLAIT_ANYWHERE float from_16_bits(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return dtype == DType::bf16 ? __bfloat162float(__ushort_as_bfloat16(bits))
                              : __half2float(__ushort_as_half(bits));
#else
  float value = 0;
  widen(reinterpret_cast<const std::byte*>(&bits), dtype, {&value, 1});
  return value;
#endif
}

// Two at once, as a GPU does it. The first becomes the low half.
template <DType dtype>
PLAIT_ANYWHERE std::uint32_t to_16_bits(float first, float second) {
#ifdef __CUDA_ARCH__
  if constexpr (dtype == DType::bf16) {
    const __nv_bfloat162 both = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const std::uint32_t&>(both);
  } else {
    const __half2 both = __floats2half2_rn(first, second);
    return reinterpret_cast<const std::uint32_t&>(both);
  }
#else
  std::uint32_t bits = 0;
  narrow(std::array{first, second}, dtype, reinterpret_cast<std::byte*>(&bits));
  return bits;
#endif
}

// These two are off by about 10⁻⁶. The exact ones would keep a GPU from reaching its memory's rate.
PLAIT_ANYWHERE float quick_exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return expf(x);
#endif
}

PLAIT_ANYWHERE float quick_inverse(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, x);
#else
  return 1 / x;
#endif
}

// The place of one pack in a row. It loads and stores `Values`, and fp32 arrays of the same shape.
template <DType type, bool packed>
struct Spot {
  static constexpr DType dtype = type;
  static constexpr int size = Format{type, packed}.pack_size();
  using Pack = std::array<float, size>;

  std::int64_t index;  // of its first element

  // The pack whose element `i` is `element(i)`.
  template <typename Element>
  PLAIT_ANYWHERE static Pack make(Element element) {
    Pack pack{};
    for (int i = 0; i < size; ++i) pack[i] = element(i);
    return pack;
  }

  template <typename Term>
  PLAIT_ANYWHERE static float sum(Term term) {
    float total = 0;
    for (int i = 0; i < size; ++i) total += term(i);
    return total;
  }

  // As `store` would leave it.
  PLAIT_ANYWHERE static float rounded(float value) {
    if constexpr (type == DType::fp32) return value;
    return from_16_bits<type>(static_cast<std::uint16_t>(to_16_bits<type>(value, 0)));
  }

  [[nodiscard]] PLAIT_ANYWHERE Pack load(const float* from) const {
    const auto stored = *reinterpret_cast<const Stored<float, size>*>(from + index);
    return make([&](int i) { return stored.elements[i]; });
  }

  PLAIT_ANYWHERE void store(float* to, const Pack& pack) const {
    Stored<float, size> stored{};
    for (int i = 0; i < size; ++i) stored.elements[i] = pack[i];
    *reinterpret_cast<Stored<float, size>*>(to + index) = stored;
  }

  [[nodiscard]] PLAIT_ANYWHERE Pack load(Values from) const {
    if constexpr (type == DType::fp32) {
      return load(static_cast<float*>(from.data) + from.start);
    } else if constexpr (packed) {
      const auto pairs = *reinterpret_cast<const Pairs*>(halves(from));
      return make([&](int i) { return from_16_bits<type>(pairs.elements[i / 2] >> (i % 2 * 16)); });
    } else {
      return {from_16_bits<type>(*halves(from))};
    }
  }

  PLAIT_ANYWHERE void store(Values to, const Pack& pack) const {
    if constexpr (type == DType::fp32) {
      store(static_cast<float*>(to.data) + to.start, pack);
    } else if constexpr (packed) {
      Pairs pairs{};
      for (int i = 0; i < size; i += 2)
        pairs.elements[i / 2] = to_16_bits<type>(pack[i], pack[i + 1]);
      *reinterpret_cast<Pairs*>(halves(to)) = pairs;
    } else {
      *halves(to) = static_cast<std::uint16_t>(to_16_bits<type>(pack[0], 0));
    }
  }

 private:
  template <typename T, int count>
  struct alignas(packed ? pack_bytes : sizeof(T)) Stored {
    T elements[count];
  };
  using Pairs = Stored<std::uint32_t, pack_bytes / 4>;

  [[nodiscard]] PLAIT_ANYWHERE std::uint16_t* halves(Values values) const {
    return static_cast<std::uint16_t*>(values.data) + values.start + index;
  }
};

// Calls `work` with the first spot of this format, whose type says all that it needs to know.
template <typename Work>
void with_spot(Format format, Work work) {
  const auto choose = [&](auto single, auto pack) { format.packed ? work(pack) : work(single); };
  switch (format.dtype) {
    case DType::bf16: return choose(Spot<DType::bf16, false>{}, Spot<DType::bf16, true>{});
    case DType::fp16: return choose(Spot<DType::fp16, false>{}, Spot<DType::fp16, true>{});
    default: return choose(Spot<DType::fp32, false>{}, Spot<DType::fp32, true>{});
  }
}

}  // namespace plait::fused
