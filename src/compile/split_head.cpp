#include "compile/head.h"
#include "compile/passes.h"
#include "graph/op.h"
#include "graph/ops.h"

namespace plait {

Graph split_head(Graph model, int parts) {
  const Node head = model.nodes.back();
  if (parts == 1 || head.op != &op::head_loss) return model;
  if (model.shape(head.inputs[1])[0].name != role::vocab) return model;

  Builder builder(std::move(model));
  builder.move_to(head.phase, head.block);
  const Values inputs = builder.values(head.inputs);  // x, head, labels, weight, bias?
  const Value logits = logits_of(inputs[0], inputs);

  const Dim part{.name = role::vocab_part, .size = parts};
  const Type partial_lse{.dtype = DType::fp32, .shape = {part, logits.dim(0), logits.dim(1)}};
  const Value lse = builder.emit(op::log_sum_exp, {}, {logits}, {partial_lse})[0];
  const Value loss = builder.emit(op::cross_entropy, {}, {logits, lse, inputs[2], inputs[3]},
                                  {{.dtype = DType::fp32}, logits.type()})[0];
  return builder.finish({{"loss", loss}});
}

void drop_unread_gradients(Graph& graph) {
  const auto readers = readers_of(graph);
  for (Node& node : graph.nodes) {
    while (node.op == &op::head_loss && readers[node.outputs.back()].empty())
      node.outputs.pop_back();
  }
  graph = prune(std::move(graph));
}

}  // namespace plait
