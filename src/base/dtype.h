// Element types, and conversions between the floating-point ones on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace plait {

enum class DType : std::uint8_t { fp32, bf16, fp16, int64 };

using Bytes = std::int64_t;

constexpr Bytes size_of(DType dtype) {
  switch (dtype) {
    case DType::fp32: return 4;
    case DType::int64: return 8;
    default: return 2;
  }
}

std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// Reads `values.size()` elements of a floating-point `dtype`. `stored` need not be aligned.
void widen(const std::byte* stored, DType dtype, std::span<float> values);

// The inverse of `widen`, rounding to the nearest value and ties to even.
void narrow(std::span<const float> values, DType dtype, std::byte* stored);

}  // namespace plait
