// What a kernel sees: dense, row-major views of one rank's share of each value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/attributes.h"
#include "base/dtype.h"
#include "base/range.h"

namespace plait {

// One dimension of a rank's share. Most kernels need only `size`.
struct Extent {
  std::int64_t size = 0;   // how many indices this rank holds
  std::int64_t whole = 0;  // how many the unsplit value has
  Ranges ranges;           // which it holds; only a `seq` dimension ever has several ranges

  [[nodiscard]] std::int64_t first() const { return ranges.front().begin; }
};

struct Tensor {
  std::byte* data = nullptr;  // on the device
  DType dtype = DType::fp32;
  std::vector<Extent> dims;

  // For an output: add to the contents instead of replacing them. docs/ops.md marks with `+=` the
  // outputs where this may be set; they are fp32.
  bool accumulate = false;

  // For a model's input: the same elements on the host, which a GPU kernel reads without a stall.
  const std::byte* host = nullptr;

  [[nodiscard]] std::int64_t size(std::size_t dim) const { return dims[dim].size; }

  // The number of elements in dimensions [first, last).
  [[nodiscard]] std::int64_t count(std::size_t first, std::size_t last) const {
    std::int64_t product = 1;
    for (std::size_t dim = first; dim < last; ++dim) product *= dims[dim].size;
    return product;
  }

  [[nodiscard]] std::int64_t count() const { return count(0, dims.size()); }
  [[nodiscard]] Bytes bytes() const { return count() * size_of(dtype); }

  template <typename T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// One run of one op. No tensor is empty: the executor deals with empty shares itself.
struct Call {
  const Attributes& attributes;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

}  // namespace plait
