#include "base/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, 4> dtype_names = {"fp32", "bf16", "fp16", "int64"};

float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

std::uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
}

float from_fp16(std::uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

std::uint16_t to_fp16(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

template <float (*convert)(std::uint16_t)>
void widen_halves(const std::byte* stored, std::span<float> values) {
  for (float& value : values) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, stored, sizeof bits);
    value = convert(bits);
    stored += sizeof bits;
  }
}

template <std::uint16_t (*convert)(float)>
void narrow_halves(std::span<const float> values, std::byte* stored) {
  for (const float value : values) {
    const std::uint16_t bits = convert(value);
    std::memcpy(stored, &bits, sizeof bits);
    stored += sizeof bits;
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return dtype_names.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < dtype_names.size(); ++i) {
    if (dtype_names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

void widen(const std::byte* stored, DType dtype, std::span<float> values) {
  if (values.empty()) return;
  switch (dtype) {
    case DType::fp32: std::memcpy(values.data(), stored, values.size_bytes()); break;
    case DType::bf16: widen_halves<from_bf16>(stored, values); break;
    case DType::fp16: widen_halves<from_fp16>(stored, values); break;
    case DType::int64: fail("widen: int64 is not a floating-point type");
  }
}

void narrow(std::span<const float> values, DType dtype, std::byte* stored) {
  if (values.empty()) return;
  switch (dtype) {
    case DType::fp32: std::memcpy(stored, values.data(), values.size_bytes()); break;
    case DType::bf16: narrow_halves<to_bf16>(values, stored); break;
    case DType::fp16: narrow_halves<to_fp16>(values, stored); break;
    case DType::int64: fail("narrow: int64 is not a floating-point type");
  }
}

}  // namespace plait
