// A square that slides over an image, as in a convolution.
#pragma once

#include <cstdint>

#include "base/attributes.h"
#include "base/range.h"

namespace plait {

struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;

  static Window of(const Attributes& attributes) {
    return {.size = attributes.integer("size"),
            .stride = attributes.integer("stride"),
            .padding = attributes.integer("padding")};
  }

  [[nodiscard]] Attributes attributes() const {
    return {{"size", size}, {"stride", stride}, {"padding", padding}};
  }

  // The rows of the input that these rows of the output read. Some may lie in the padding.
  [[nodiscard]] Range rows_for(Range output) const {
    return {.begin = (output.begin * stride) - padding,
            .end = ((output.end - 1) * stride) - padding + size};
  }
};

}  // namespace plait
