// Small calls on which to try the kernels whose real operands would mislead the check, or whose
// copies might not fit.
#pragma once

#include <functional>
#include <string_view>

#include "kernels/aten/operands.h"

namespace plait::fused {

bool has_sample(std::string_view op);

// Calls `use` with made-up operands in place of the `real` ones, which have this compute type.
void with_sample(std::string_view op, DType dtype, const plain::Operands& real,
                 const std::function<void(plain::Operands&)>& use);

}  // namespace plait::fused
