// Ops that change where a value is, and not what it is. Only the compiler emits them, and the
// executor runs them itself.
#include "graph/image_ops.h"
#include "graph/op.h"

namespace plait {

// Copies, within a rank, the elements that two layouts have in common, and zeroes the others.
const Op op::reshard{.name = "reshard"};

// One value to all its tiles, and back.
const Op op::to_tiles{.name = "to_tiles"};
const Op op::from_tiles{.name = "from_tiles", .linear = true};

// Partial to replicated, in place, for any number of values at once.
const Op op::all_reduce{.name = "all_reduce", .transfer = true};

// Split to stacked, and stacked and partial to split.
const Op op::all_gather{.name = "all_gather", .transfer = true};
const Op op::reduce_scatter{.name = "reduce_scatter", .transfer = true};

// Passes each rank's share to the next rank on the context ring, or `back`.
const Op op::shift{
    .name = "shift",
    .gradient = [](const Backward& b) -> Gradients {
      return {shifted(b.gradient(), !b.attributes.flag("back"))};
    },
    .transfer = true,
};

Value shifted(Value x, bool back) {
  const Value moved = x.builder().emit(op::shift, {{"back", back}}, {x}, {x.type()})[0];
  x.builder().graph().nodes.back().over = {Axis::cp};
  return moved;
}

// Between pipeline ranks. `peer` is the other rank. `message` lets the verifier check that the two
// belong together; no transport sees it.
const Op op::send{.name = "send", .transfer = true};
const Op op::receive{.name = "receive", .transfer = true};

Ops transfer_ops() {
  return {&op::reshard,        &op::to_tiles, &op::from_tiles, &op::all_reduce, &op::all_gather,
          &op::reduce_scatter, &op::shift,    &op::send,       &op::receive};
}

}  // namespace plait
