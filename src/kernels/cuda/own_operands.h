// What the host's side of Plait's own GPU kernels shares: operands as the bodies take them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/aten/operands.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {

inline Values values(const at::Tensor& x) { return {x.defined() ? x.data_ptr() : nullptr}; }
inline float* floats(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }
inline std::int64_t* integers(const at::Tensor& x) { return x.data_ptr<std::int64_t>(); }
inline std::int64_t row_count(const at::Tensor& x) { return x.numel() / x.size(-1); }

inline DType dtype_of(const at::Tensor& x) {
  switch (x.scalar_type()) {
    case at::kFloat: return DType::fp32;
    case at::kBFloat16: return DType::bf16;
    case at::kHalf: return DType::fp16;
    default: return DType::int64;
  }
}

// A dense tensor as an operand of another call.
inline Tensor operand(const at::Tensor& x, bool accumulate = false) {
  Tensor tensor{.data = static_cast<std::byte*>(x.data_ptr()),
                .dtype = dtype_of(x),
                .accumulate = accumulate};
  for (const std::int64_t size : x.sizes()) tensor.dims.push_back({size, size, {{0, size}}});
  return tensor;
}

inline SplitExtent split_extent(const Extent& extent) {
  return {.size = extent.size,
          .whole = extent.whole,
          .first_begin = extent.first(),
          .first_size = extent.ranges.front().size(),
          .second_begin = extent.ranges.back().begin};
}

// For a body whose `Values` have the type of `typical`, and whose rows have this width. A share may
// start at any element, and a GPU faults on a load that is not aligned.
inline Format format_of(const plain::Operands& op, const at::Tensor& typical, std::int64_t width) {
  Format format{.dtype = dtype_of(typical), .packed = true};

  const auto is_aligned = [](const at::Tensor& x) {
    return !x.is_floating_point() ||
           reinterpret_cast<std::uintptr_t>(x.data_ptr()) % pack_bytes == 0;
  };
  format.packed = width % format.pack_size() == 0 && std::ranges::all_of(op.in, is_aligned) &&
                  std::ranges::all_of(op.out, is_aligned);
  return format;
}

}  // namespace plait::fused
