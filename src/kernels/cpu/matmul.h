// The `matmul` op.
#pragma once

#include "kernels/cpu/context.h"

namespace plait::cpu {

void matmul(Context& context, const Call& call);

}  // namespace plait::cpu
