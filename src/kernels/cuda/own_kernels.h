// The ops that have GPU kernels of Plait's own. Each turns a call's operands into bodies to launch.
#pragma once

#include <string_view>

#include "kernels/aten/operands.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {

// It reaches memory only through `in` and `out`, so it can be tried on copies. A norm may have the
// two terms of its `x` as further inputs, and then writes their sum to `x`. `cross_entropy` may
// have an `lse` of no parts, and then works it out.
using OwnKernel = void (*)(plain::Operands&, const Launch&);

// Null if there is none, or if it cannot take this call.
OwnKernel find_own_kernel(std::string_view op, const Call& call);

}  // namespace plait::fused
