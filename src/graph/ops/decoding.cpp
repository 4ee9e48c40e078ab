// What turns a model into a step of generation. Both only copy, and the executor runs them itself.
#include "graph/op.h"

namespace plait {

// Writes keys or values into their cache, from the position that `start` has for every row.
const Op op::remember{
    .name = "remember",
    .signature = [](const Graph&, const Node&) { return einsum("bshd,b->bthd", "std"); },
};

// Takes one position of each row.
const Op op::pick{
    .name = "pick",
    .signature = [](const Graph&, const Node&) { return einsum("bse,b->be", "se"); },
};

Ops decoding_ops() { return {&op::remember, &op::pick}; }

}  // namespace plait
