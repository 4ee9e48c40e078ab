// The head and its loss on a GPU: cuBLAS's products around one kernel, which turns a chunk of
// logits into their gradient. The logits have the compute type, as they do under PyTorch's
// autocast.
#pragma once

#include <functional>

#include "kernels/aten/operands.h"

namespace plait::fused {

// `cross_entropy` gets that op's operands, with an `lse` of no parts. With `rehearse`, it first
// gets a few made-up rows, because a trial holds several copies of them.
void head_loss(plain::Operands& op, bool rehearse,
               const std::function<void(plain::Operands&)>& cross_entropy);

}  // namespace plait::fused
