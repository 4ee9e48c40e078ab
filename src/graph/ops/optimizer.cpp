// What follows the backward pass: the gradient's norm, clipping and the update.
#include "graph/op.h"

namespace plait {

// A rank counts only the elements that it owns, so replicas and tied copies count once.
const Op op::total{.name = "total", .first_summable = 0};

const Op op::clip{.name = "clip"};
const Op op::adamw{.name = "adamw"};
const Op op::sgd{.name = "sgd"};

Ops optimizer_ops() { return {&op::total, &op::clip, &op::adamw, &op::sgd}; }

}  // namespace plait
