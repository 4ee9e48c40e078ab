// For passes that take the fused `head_loss` apart.
#pragma once

#include "graph/ops.h"

namespace plait {

// `head` has the inputs of `head_loss`: x, the head, labels, a weight and perhaps a bias.
inline Value logits_of(Value x, const Values& head) {
  const Value logits = matmul(x, head[1], {.transpose_b = true});
  return head.size() > 4 ? logits + head[4] : logits;
}

// Leaves out the last outputs of `head_loss`, which are gradients, where nothing reads them.
void drop_unread_gradients(Graph& graph);

}  // namespace plait
