// A call as ATen sees it, and the small steps that several plain kernels share.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/tensor.h"

namespace plait::plain {

// `in` and `out` are views of the call's memory.
struct Operands {
  Operands(const Call& call, at::Device device);

  // Replaces an output with `value`, or adds to it, as the call asks. Only their counts must agree.
  void store(std::size_t output, const at::Tensor& value) const;

  // An output to add to, which is cleared first unless the call accumulates.
  [[nodiscard]] at::Tensor running_sum(std::size_t output) const;

  // Undefined if the call leaves this input out.
  [[nodiscard]] at::Tensor optional(std::size_t input) const;

  const Call& call;
  const Attributes& attributes;
  std::vector<at::Tensor> in;
  std::vector<at::Tensor> out;
};

at::Tensor view_memory(const void* data, at::IntArrayRef sizes, at::ScalarType type,
                       at::Device device);

// A copy of host values, made without waiting for the device.
at::Tensor to_device(std::span<const std::byte> values, at::ScalarType type, at::Device device);

template <typename T>
at::Tensor to_device(const std::vector<T>& values, at::Device device) {
  return to_device(std::as_bytes(std::span(values)), c10::CppTypeToScalarType<T>::value, device);
}

// An fp32 tensor is returned as it is, so the result must not be changed in place.
inline at::Tensor wide(const at::Tensor& x) { return x.to(at::kFloat); }

// [..., n] -> [rows, n]
inline at::Tensor as_rows(const at::Tensor& x) { return x.view({-1, x.size(-1)}); }

// The global index of each one that the share holds.
at::Tensor global_indices(const Extent& extent, at::Device device);

// Where global indices fall in a share with one range. Both members are flat.
struct Located {
  at::Tensor local;    // always valid, but meaningless where `outside`
  at::Tensor outside;  // bool
};
Located locate(const at::Tensor& indices, const Extent& share);

// table[rows[i]] += values[i], with the same rounding on every run.
void add_to_rows(const at::Tensor& table, const at::Tensor& rows, const at::Tensor& values);

// The gradient of `index_select` on a dimension that had `size` indices, in fp32.
at::Tensor sum_into(const at::Tensor& values, std::int64_t dim, const at::Tensor& indices,
                    std::int64_t size);

}  // namespace plait::plain
