#include <map>
#include <utility>

#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {

Graph insert_sends(Graph graph, int pipeline_ranks) {
  const auto writers = writers_of(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::map<std::pair<ValueId, int>, ValueId> received;  // by value and rank

  // Goes straight to the reader's rank, however many stages lie between.
  const auto bring = [&](ValueId value, const Node& reader) {
    const Node& writer = nodes[writers[value][0]];
    const std::int64_t from = rank_of_stage(writer.stages[0], pipeline_ranks);
    const std::int64_t to = rank_of_stage(reader.stages[0], pipeline_ranks);
    if (from == to) return value;

    const auto [copy, is_new] = received.try_emplace({value, to});
    if (!is_new) return copy->second;
    copy->second = graph.add(graph.values[value]);

    const std::int64_t message = std::ssize(received) - 1;
    graph.nodes.push_back({.op = &op::send,
                           .attributes = {{"message", message}, {"peer", to}},
                           .inputs = {value},
                           .phase = writer.phase,
                           .block = writer.block,
                           .stages = writer.stages});
    graph.nodes.push_back({.op = &op::receive,
                           .attributes = {{"message", message}, {"peer", from}},
                           .outputs = {copy->second},
                           .phase = writer.phase,
                           .block = reader.block,
                           .stages = reader.stages});
    return copy->second;
  };

  for (Node node : nodes) {
    for (ValueId& input : node.inputs) {
      const ValueInfo& value = graph.values[input];
      if (value.lifetime == Lifetime::micro_batch && !value.is_input()) input = bring(input, node);
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace plait
