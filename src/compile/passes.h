// The compiler's passes, in the order in which they run. Each has a file of its name, and
// docs/architecture.md follows a small model through them.
#pragma once

#include <optional>
#include <string>

#include "compile/program.h"
#include "compile/schedule.h"
#include "compile/settings.h"

namespace plait {

// Writes `head_loss` out as a matmul and a cross-entropy, so that the vocabulary can be split into
// `parts`: the ranks must exchange a statistic between the two.
Graph split_head(Graph model, int parts);

// Adds the backward pass. The results become sums over micro-batches: the loss, and each
// parameter's gradient under its `gradient_name`.
Graph differentiate(Graph model);

inline std::string gradient_name(const Parameter& parameter, const Shape& shape) {
  const std::optional<int> tile = tile_of(shape);
  return tile ? parameter.name + " tile " + std::to_string(*tile) : parameter.name;
}

// Has the backward pass compute forward values again instead of keeping them: all that a layer
// makes, or only what cheap ops make from values that are kept anyway.
Graph recompute(Graph graph, const Strategy& strategy);

// Cuts each large weight, with its gradient, into tiles, and runs the ops that use it a tile at a
// time. The head makes its logits twice, so that it too holds only one tile of them.
Graph tile(Graph graph, const Strategy& strategy);
bool has_weights_to_tile(const Graph& model, const Strategy& strategy);

// Adds fp32 master weights, the gradient's norm, clipping and the update. The results become
// "loss", "grad_norm" and "factor", which is NaN if the update was skipped.
Graph add_optimizer(Graph graph, const Optimizer& optimizer);

// Only the first of those, for a graph that reads the weights of a training run.
Graph add_master_weights(Graph graph);

// Gives each node its stages. A weight that several stages read is held and updated by each.
Graph assign_stages(Graph graph, const Strategy& strategy);

// Gives each value a layout, and inserts a collective wherever a node needs another one.
Graph shard(Graph graph, const Strategy& strategy);

// Folds biases into their matmuls, and has kernels add straight into the gradients' sums.
Graph fuse(Graph graph);

// Moves each reduction up to its operand, so that independent work hides it, prefetches ZeRO's
// weights, and merges the gradients' all-reduces into buckets.
Graph overlap(Graph graph, const Strategy& strategy);

// Marks the gradients' sums along dp and cp as those of so many parameter servers, unless 0.
Graph assign_servers(Graph graph, int servers);

// Sends whatever one pipeline rank writes and another reads.
Graph insert_sends(Graph graph, int pipeline_ranks);

// Lets a node write over an input that nothing else still needs.
Graph reuse_buffers(Graph graph);

// Unrolls the schedule into each rank's computes and starts, with all transfers in one global
// order.
Program unroll(Graph graph, const Strategy& strategy, const Schedule& schedule);

// Waits for each transfer as late, and frees each buffer as early, as is safe.
Program add_lifetimes(Program program);

// Moves buffers off the device between uses that lie far apart, and fetches each again while the
// work before its next use runs.
Program offload(Program program, Offload depth);

// Fails unless the transfers match and cannot deadlock, no buffer is used before its wait or after
// its free, and every parameter is updated exactly once.
void verify(const Program& program);

}  // namespace plait
