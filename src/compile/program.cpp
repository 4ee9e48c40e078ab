#include "compile/program.h"

#include <algorithm>

namespace plait {

BufferId buffer_of(const Graph& graph, ValueId value, int micro_batch) {
  while (graph.values[value].overwrites != no_value) value = graph.values[value].overwrites;
  const bool is_shared = graph.values[value].lifetime != Lifetime::micro_batch;
  return {.value = value, .micro_batch = is_shared ? whole_step : micro_batch};
}

bool runs_on_host(const Graph& graph, const Node& node) {
  if (node.phase != Phase::update) return false;
  const ValueInfo& output = graph.values[node.outputs[0]];
  return output.lifetime == Lifetime::run && output.offloaded;
}

std::vector<BufferId> buffers_of(const Graph& graph, const Instruction& instruction) {
  if (is_about_buffer(instruction.opcode)) return {{instruction.subject, instruction.micro_batch}};

  const Node& node = graph.nodes[instruction.subject];
  std::vector<BufferId> buffers;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *operands) {
      buffers.push_back(buffer_of(graph, value, instruction.micro_batch));
    }
  }
  if (runs_on_host(graph, node)) {
    std::erase_if(buffers, [&](BufferId buffer) { return graph.values[buffer.value].offloaded; });
  }
  return buffers;
}

bool outlives_step(const Graph& graph, BufferId buffer) {
  const ValueInfo& value = graph.values[buffer.value];
  if (value.lifetime == Lifetime::micro_batch || value.offloaded) return false;
  return value.lifetime == Lifetime::run ||
         std::ranges::any_of(graph.results, [&](const auto& result) {
           return buffer_of(graph, result.second, whole_step) == buffer;
         });
}

}  // namespace plait
