// Attention for the calls that flash attention cannot do. cuBLAS makes the products of a block of
// queries, and one kernel does all that lies between them. Dropout has the mask that a CPU has.
#pragma once

#include "kernels/aten/operands.h"
#include "kernels/cuda/launch.h"

namespace plait::fused {

void attention_by_blocks(plain::Operands& op, const Launch& launch);
void attention_grad_by_blocks(plain::Operands& op, const Launch& launch);

}  // namespace plait::fused
