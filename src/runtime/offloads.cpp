#include "runtime/offloads.h"

#include <ranges>

namespace plait {

void Offloads::fetch(BufferId buffer) {
  const View view = arena_.peek(buffer.value, buffer.micro_batch);
  in_flight_[buffer] = lane_->fetch(arena_.home(buffer), view.data, arena_.bytes(view));
}

void Offloads::stash(BufferId buffer) {
  const View view = arena_.read(buffer.value, buffer.micro_batch);
  in_flight_[buffer] = lane_->stash(arena_.home(buffer), view.data, arena_.bytes(view));
}

void Offloads::settle(BufferId buffer) { in_flight_.extract(buffer).mapped()(); }

void Offloads::update(const Node& node) {
  const auto operand = [&](ValueId value) -> HostOperand {
    const BufferId buffer = buffer_of(graph_, value, whole_step);
    const DType dtype = graph_.values[value].type.dtype;
    if (graph_.values[buffer.value].offloaded) return {.dtype = dtype, .home = arena_.home(buffer)};
    return {.dtype = dtype, .data = arena_.read(value, whole_step).data};
  };

  HostUpdate update{.node = node, .operands = {operand(node.inputs[0])}};
  for (const ValueId state : node.outputs) update.operands.push_back(operand(state));
  update.count = arena_.held(node.outputs[0]).size();
  for (const ValueId scalar : node.inputs | std::views::drop(1)) {
    update.scalars.push_back(arena_.download_scalar(scalar));
  }
  lane_->update(update);
}

}  // namespace plait
