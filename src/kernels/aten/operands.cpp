#include "kernels/aten/operands.h"

#include <ATen/core/List.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include "kernels/aten/scalar_type.h"

namespace plait::plain {
namespace {

std::vector<at::Tensor> views(const std::vector<Tensor>& tensors, at::Device device) {
  std::vector<at::Tensor> result;
  result.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    at::DimVector sizes;
    for (const Extent& extent : tensor.dims) sizes.push_back(extent.size);
    result.push_back(view_memory(tensor.data, sizes, scalar_type(tensor.dtype), device));
  }
  return result;
}

}  // namespace

Operands::Operands(const Call& call, at::Device device)
    : call(call),
      attributes(call.attributes),
      in(views(call.inputs, device)),
      out(views(call.outputs, device)) {}

void Operands::store(std::size_t output, const at::Tensor& value) const {
  const at::Tensor shaped = value.reshape(out[output].sizes());
  if (call.outputs[output].accumulate) {
    out[output].add_(shaped);
  } else {
    out[output].copy_(shaped);
  }
}

at::Tensor Operands::running_sum(std::size_t output) const {
  return call.outputs[output].accumulate ? out[output] : out[output].zero_();
}

at::Tensor Operands::optional(std::size_t input) const {
  return input < in.size() ? in[input] : at::Tensor();
}

at::Tensor view_memory(const void* data, at::IntArrayRef sizes, at::ScalarType type,
                       at::Device device) {
  // Naming the target spares a question to the CUDA driver about each pointer.
  return at::for_blob(const_cast<void*>(data), sizes)
      .options(at::TensorOptions(type).device(device))
      .target_device(device)
      .make_tensor();
}

at::Tensor to_device(std::span<const std::byte> values, at::ScalarType type, at::Device device) {
  const auto count = static_cast<std::int64_t>(values.size() / c10::elementSize(type));
  const at::Tensor host = view_memory(values.data(), {count}, type, at::kCPU);
  if (device.is_cpu()) return host.clone();

  // The allocator of pinned memory keeps the staging block until the copy has run.
  return host.pin_memory().to(device, type, /*non_blocking=*/true);
}

at::Tensor global_indices(const Extent& extent, at::Device device) {
  std::vector<at::Tensor> parts;
  parts.reserve(extent.ranges.size());
  for (const Range& range : extent.ranges) {
    parts.push_back(at::arange(range.begin, range.end, at::device(device).dtype(at::kLong)));
  }
  return at::cat(parts);
}

Located locate(const at::Tensor& indices, const Extent& share) {
  const at::Tensor shifted = indices.flatten() - share.first();
  const at::Tensor local = shifted.clamp(0, share.size - 1);
  return {.local = local, .outside = local != shifted};
}

void add_to_rows(const at::Tensor& table, const at::Tensor& rows, const at::Tensor& values) {
  // Each of the two uses atomic additions on the other's device, and replicas would drift apart.
  if (table.is_cuda()) {
    at::Tensor target = table;
    at::_index_put_impl_(target, {rows}, values, /*accumulate=*/true, /*unsafe=*/true);
  } else {
    table.index_add_(0, rows, values);
  }
}

at::Tensor sum_into(const at::Tensor& values, std::int64_t dim, const at::Tensor& indices,
                    std::int64_t size) {
  const at::Tensor rows = wide(values).transpose(0, dim);
  at::DimVector sizes(rows.sizes());
  sizes[0] = size;

  const at::Tensor sums = rows.new_zeros(sizes);
  add_to_rows(sums, indices, rows);
  return sums.transpose(0, dim);
}

}  // namespace plait::plain
