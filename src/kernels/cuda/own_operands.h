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

// For a body whose `Values` have the type of `typical`, and whose rows have this width. A share may
// start at any element, and a GPU faults on a load that is not aligned.
inline Format format_of(const plain::Operands& op, const at::Tensor& typical, std::int64_t width) {
  const DType narrow = typical.scalar_type() == at::kBFloat16 ? DType::bf16 : DType::fp16;
  Format format{.dtype = typical.scalar_type() == at::kFloat ? DType::fp32 : narrow,
                .packed = true};

  const auto is_aligned = [](const at::Tensor& x) {
    return !x.is_floating_point() ||
           reinterpret_cast<std::uintptr_t>(x.data_ptr()) % pack_bytes == 0;
  };
  format.packed = width % format.pack_size() == 0 && std::ranges::all_of(op.in, is_aligned) &&
                  std::ranges::all_of(op.out, is_aligned);
  return format;
}

}  // namespace plait::fused
