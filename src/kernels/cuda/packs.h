// How the bodies of Plait's own GPU kernels read and write. They compile for the host too, where
// the tests run them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define PLAIT_ANYWHERE __host__ __device__ __forceinline__
#else
#define PLAIT_ANYWHERE inline
#endif

namespace plait::fused {

// A thread moves this many elements at once, which keeps enough bytes in flight.
inline constexpr int pack_size = 4;

template <typename T>
struct alignas(pack_size * sizeof(T)) PackOf : std::array<T, pack_size> {};
using Pack = PackOf<float>;

// An array of any floating-point type. All threads take the same branch on that, so it costs less
// than a kernel for each mix of types would.
struct Values {
  std::byte* data = nullptr;  // null for an operand that is left out
  DType dtype = DType::fp32;

  Values() = default;
  PLAIT_ANYWHERE Values(void* data, DType dtype = DType::fp32)
      : data(static_cast<std::byte*>(data)), dtype(dtype) {}

  PLAIT_ANYWHERE explicit operator bool() const { return data != nullptr; }
  PLAIT_ANYWHERE Values operator+(std::int64_t count) const {
    return {data + (count * size_of(dtype)), dtype};
  }
};

PLAIT_ANYWHERE float from_16_bits(std::uint16_t bits, DType dtype) {
#ifdef __CUDA_ARCH__
  return dtype == DType::bf16 ? __bfloat162float(__ushort_as_bfloat16(bits))
                              : __half2float(__ushort_as_half(bits));
#else
  float value = 0;
  widen(reinterpret_cast<const std::byte*>(&bits), dtype, {&value, 1});
  return value;
#endif
}

PLAIT_ANYWHERE std::uint16_t to_16_bits(float value, DType dtype) {
#ifdef __CUDA_ARCH__
  return dtype == DType::bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                              : __half_as_ushort(__float2half_rn(value));
#else
  std::uint16_t bits = 0;
  narrow({&value, 1}, dtype, reinterpret_cast<std::byte*>(&bits));
  return bits;
#endif
}

// The pack whose element `i` is `element(i)`.
template <typename Element>
PLAIT_ANYWHERE Pack pack_of(Element element) {
  Pack pack{};
  for (int i = 0; i < pack_size; ++i) pack[i] = element(i);
  return pack;
}

PLAIT_ANYWHERE std::int64_t pack_count(std::int64_t length) {
  return (length + pack_size - 1) / pack_size;
}

// The place of one pack in an array. The last may be short, and its other elements load as zero.
struct Spot {
  std::int64_t index;
  int count;

  PLAIT_ANYWHERE Spot(std::int64_t pack, std::int64_t length)
      : index(pack * pack_size),
        count(length - index < pack_size ? static_cast<int>(length - index) : pack_size) {}

  [[nodiscard]] PLAIT_ANYWHERE Pack load(Values from) const {
    if (from.dtype == DType::fp32) return load_as<float>(from);
    const auto bits = load_as<std::uint16_t>(from);
    return pack_of([&](int i) { return from_16_bits(bits[i], from.dtype); });
  }

  PLAIT_ANYWHERE void store(Values to, const Pack& pack) const {
    if (to.dtype == DType::fp32) return store_as(to, pack);
    PackOf<std::uint16_t> bits{};
    for (int i = 0; i < pack_size; ++i) bits[i] = to_16_bits(pack[i], to.dtype);
    store_as(to, bits);
  }

  // Of `term(i)` over the elements that are there.
  template <typename Term>
  [[nodiscard]] PLAIT_ANYWHERE float sum(Term term) const {
    float total = 0;
    for (int i = 0; i < pack_size; ++i) total += i < count ? term(i) : 0;
    return total;
  }

 private:
  // A row or a share may start at any element, and a GPU faults on a load that is not aligned.
  template <typename T>
  [[nodiscard]] PLAIT_ANYWHERE bool moves_whole(const T* first) const {
    return count == pack_size && reinterpret_cast<std::uintptr_t>(first) % sizeof(PackOf<T>) == 0;
  }

  template <typename T>
  [[nodiscard]] PLAIT_ANYWHERE PackOf<T> load_as(Values from) const {
    const T* first = reinterpret_cast<const T*>(from.data) + index;
    if (moves_whole(first)) return *reinterpret_cast<const PackOf<T>*>(first);
    PackOf<T> pack{};
    for (int i = 0; i < pack_size; ++i) {
      if (i < count) pack[i] = first[i];
    }
    return pack;
  }

  template <typename T>
  PLAIT_ANYWHERE void store_as(Values to, const PackOf<T>& pack) const {
    T* first = reinterpret_cast<T*>(to.data) + index;
    if (moves_whole(first)) {
      *reinterpret_cast<PackOf<T>*>(first) = pack;
      return;
    }
    for (int i = 0; i < pack_size; ++i) {
      if (i < count) first[i] = pack[i];
    }
  }
};

// Gives one thread of a crew its packs of a row. It gets the same ones on every call.
template <typename Crew, typename Work>
PLAIT_ANYWHERE void for_packs(const Crew& crew, std::int64_t width, Work work) {
  for (std::int64_t pack = crew.member(); pack < pack_count(width); pack += crew.size()) {
    work(Spot(pack, width));
  }
}

}  // namespace plait::fused
