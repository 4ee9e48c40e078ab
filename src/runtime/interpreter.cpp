#include "runtime/interpreter.h"

#include <algorithm>
#include <utility>

#include "comm/whereabouts.h"
#include "graph/op.h"
#include "runtime/decoding.h"
#include "runtime/reshard.h"

namespace plait {

Interpreter::Interpreter(const Program& program, MemoryPlan plan, const RankResources& rank)
    : program_(program),
      graph_(program.graph),
      device_(rank.device),
      arena_(program, place_of(program.mesh, rank.transport.rank()), std::move(plan), rank.blocks,
             rank.device, rank.lazy),
      state_(program, arena_, rank.device, rank.lane),
      offloads_(graph_, arena_, rank.lane),
      transfers_(program, arena_, rank.transport, rank.groups, rank.lazy) {}

void Interpreter::run(Feed feed, std::vector<Activity>* activities) {
  arena_.begin_step(std::move(feed));
  std::optional<Timeline> timeline;
  if (activities != nullptr) timeline.emplace(graph_, *activities);
  for (const Instruction& instruction : program_.ranks[arena_.place().pp]) {
    if (instruction.opcode != Opcode::free) note_instruction(to_text(graph_, instruction));
    execute(instruction);
    if (!timeline) continue;
    device_.synchronize();
    timeline->finished(instruction);
  }
  note_instruction({});
}

std::vector<float> Interpreter::result(const std::string& name) {
  const View view = arena_.read(graph_.results.at(name), whole_step);
  std::vector<float> values(element_count(view.type.shape));
  device_.download(reinterpret_cast<std::byte*>(values.data()), view.data, arena_.bytes(view));
  return values;
}

void Interpreter::execute(const Instruction& instruction) {
  const auto [opcode, subject, micro_batch] = instruction;
  if (opcode == Opcode::compute || opcode == Opcode::start)
    state_.before_running(graph_.nodes[subject]);

  switch (opcode) {
    case Opcode::compute: compute(graph_.nodes[subject], micro_batch); break;
    case Opcode::start: transfers_.start(subject, micro_batch); break;
    case Opcode::wait: transfers_.wait(subject, micro_batch); break;
    case Opcode::free: arena_.release({subject, micro_batch}); break;
    case Opcode::fetch: offloads_.fetch({subject, micro_batch}); break;
    case Opcode::stash: offloads_.stash({subject, micro_batch}); break;
    case Opcode::settle: offloads_.settle({subject, micro_batch}); break;
  }
}

// A flat value, or only `some` elements of any, is a tensor of one dimension.
Tensor Interpreter::tensor(const View& view, std::optional<Range> some) const {
  Tensor tensor{.data = view.data,
                .dtype = view.type.dtype,
                .accumulate = view.accumulate,
                .host = view.host};
  Share share = arena_.share(view);
  if (some || view.layout.flat > 1) {
    const Range held = held_elements(share, view.layout, program_.mesh, arena_.place());
    const Range elements = some.value_or(held);
    tensor.data += (elements.begin - held.begin) * size_of(tensor.dtype);
    tensor.dims = {{.size = elements.size(), .whole = element_count(share), .ranges = {elements}}};
    return tensor;
  }

  for (std::size_t dim = 0; dim < share.size(); ++dim) {
    tensor.dims.push_back({.size = index_count(share[dim]),
                           .whole = view.type.shape[dim].size,
                           .ranges = std::move(share[dim])});
  }
  return tensor;
}

void Interpreter::compute(const Node& node, int micro_batch) {
  if (runs_on_host(graph_, node)) return offloads_.update(node);
  if (node.op == &op::reshard || node.op == &op::to_tiles || node.op == &op::from_tiles) {
    return rearrange(node, micro_batch);
  }

  Call call{.attributes = node.attributes};
  for (const ValueId input : node.inputs) {
    const View view = arena_.read(input, micro_batch);
    call.inputs.push_back(node.op == &op::total ? tensor(view, state_.owned(input)) : tensor(view));
  }

  if (std::ranges::any_of(call.inputs, [](const Tensor& input) { return input.count() == 0; })) {
    write_zeros(node, micro_batch);
    return;
  }
  for (const ValueId output : node.outputs) {
    call.outputs.push_back(tensor(arena_.write(output, micro_batch)));
  }

  if (node.op == &op::remember) return remember(call, device_);
  if (node.op == &op::pick) return pick(call, device_);
  if (node.attributes.flag("cached")) place_queries(call);
  device_.run(node.op->name, call);
}

void Interpreter::rearrange(const Node& node, int micro_batch) {
  for (const ValueId input : node.inputs) {
    for (const ValueId output : node.outputs) {
      reshard(arena_.read(input, micro_batch), arena_.write(output, micro_batch), program_.mesh,
              arena_.place(), device_);
    }
  }
}

// An op on no rows has outputs that are empty too, or sums and caches to which it adds nothing.
void Interpreter::write_zeros(const Node& node, int micro_batch) {
  for (const ValueId output : node.outputs) {
    if (graph_.values[output].lifetime >= Lifetime::sum) continue;
    const View view = arena_.write(output, micro_batch);
    device_.fill(view.data, arena_.bytes(view), std::byte{0});
  }
}

}  // namespace plait
