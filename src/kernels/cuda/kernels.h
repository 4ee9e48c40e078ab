// The kernels that call ATen's fused operators, which a GPU runs in place of the plain ones.
#pragma once

#include <string_view>

#include "kernels/aten/kernels.h"

namespace plait::fused {

// The fused kernel of an op if there is one, and otherwise the plain one. `has_flash` says whether
// the card can run flash attention.
plain::Kernel find_kernel(std::string_view op, bool has_flash);

}  // namespace plait::fused
