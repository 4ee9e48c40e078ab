// The `stack` and `unstack` ops, which only move bytes.
#pragma once

#include "kernels/cpu/context.h"

namespace plait::cpu {

void stack(Context& context, const Call& call);
void unstack(Context& context, const Call& call);

}  // namespace plait::cpu
