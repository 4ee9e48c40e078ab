// Plait's element types as LibTorch names them.
#pragma once

#include <c10/core/ScalarType.h>

#include "base/dtype.h"

namespace plait {

inline at::ScalarType scalar_type(DType dtype) {
  switch (dtype) {
    case DType::fp32: return at::kFloat;
    case DType::bf16: return at::kBFloat16;
    case DType::fp16: return at::kHalf;
    default: return at::kLong;
  }
}

}  // namespace plait
