// Views of floating-point elements whose type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/range.h"
#include "kernels/tensor.h"

namespace plait::cpu {

// A pointer that knows its element type.
struct Elements {
  std::byte* data = nullptr;
  DType dtype = DType::fp32;

  Elements() = default;
  Elements(std::byte* data, DType dtype) : data(data), dtype(dtype) {}
  Elements(float* values) : data(reinterpret_cast<std::byte*>(values)) {}
  Elements(const Tensor& tensor) : data(tensor.data), dtype(tensor.dtype) {}

  Elements operator+(std::int64_t count) const { return {data + (count * size_of(dtype)), dtype}; }

  [[nodiscard]] float* floats() const { return reinterpret_cast<float*>(data); }
};

// Rows of adjacent elements, each `pitch` elements after the one before.
struct Matrix {
  Elements first;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t pitch = columns;

  Elements operator[](std::int64_t row) const { return first + (row * pitch); }

  [[nodiscard]] DType dtype() const { return first.dtype; }

  [[nodiscard]] Matrix block(Range down, Range across) const {
    return {(*this)[down.begin] + across.begin, down.size(), across.size(), pitch};
  }
  [[nodiscard]] Matrix some_rows(Range down) const { return block(down, {0, columns}); }
  [[nodiscard]] Matrix some_columns(Range across) const { return block({0, rows}, across); }
};

// A matrix as one side of a product.
struct Factor {
  Matrix stored;
  bool transposed = false;

  [[nodiscard]] std::int64_t rows() const { return transposed ? stored.columns : stored.rows; }
  [[nodiscard]] std::int64_t columns() const { return transposed ? stored.rows : stored.columns; }

  [[nodiscard]] Factor block(Range down, Range across) const {
    return {transposed ? stored.block(across, down) : stored.block(down, across), transposed};
  }
};

inline Factor transpose(const Matrix& matrix) { return {.stored = matrix, .transposed = true}; }

// The tensor with its first `leading` dimensions as rows.
inline Matrix as_matrix(const Tensor& tensor, std::size_t leading) {
  return {tensor, tensor.count(0, leading), tensor.count(leading, tensor.dims.size())};
}

// The tensor with its last dimension as columns.
inline Matrix as_matrix(const Tensor& tensor) { return as_matrix(tensor, tensor.dims.size() - 1); }

}  // namespace plait::cpu
