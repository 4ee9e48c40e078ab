// For passes that take the fused `head_loss` apart.
#pragma once

#include "graph/ops.h"

namespace plait {

// `head` has the inputs of `head_loss`: x, the head, labels, a weight and perhaps a bias.
inline Value logits_of(Value x, const Values& head) {
  const Value logits = matmul(x, head[1], {.transpose_b = true});
  return head.size() > 4 ? logits + head[4] : logits;
}

}  // namespace plait
