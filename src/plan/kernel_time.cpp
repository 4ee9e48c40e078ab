#include "plan/kernel_time.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/range.h"
#include "compile/scratch.h"
#include "graph/op.h"
#include "graph/share.h"
#include "plan/shares.h"

namespace plait {
namespace {

// An imported operator's result is made in new memory and then copied, and its gradient makes it
// again.
constexpr double imported_passes = 4;

// Of `count` dimensions, from `first` on.
double elements_along(const Portion& portion, const ValueInfo& value, std::size_t first,
                      std::size_t count) {
  double product = 1;
  for (std::size_t dim = first; dim < first + count; ++dim) product *= size_in(portion, value, dim);
  return product;
}

double operand_bytes(const Graph& graph, const Node& node, const Portion& portion) {
  // A look-up touches only as many rows of its table as it has tokens.
  if (node.op->name.starts_with("embedding")) {
    const ValueId rows = node.op->gradient != nullptr ? node.outputs[0] : node.inputs[1];
    return 3 * bytes_in(portion, graph.values[rows]);
  }

  double bytes = 0;
  for (const ValueId input : node.inputs) bytes += bytes_in(portion, graph.values[input]);
  for (const ValueId output : node.outputs) {
    const ValueInfo& value = graph.values[output];
    const bool is_read_too = value.lifetime == Lifetime::sum || value.lifetime == Lifetime::run;
    bytes += (is_read_too ? 2 : 1) * bytes_in(portion, value);
  }
  return bytes;
}

void measure_matmul(KernelWork& work, const Graph& graph, const Node& node,
                    const Portion& portion) {
  const ValueInfo& a = graph.values[node.inputs[0]];
  const std::size_t summed = node.attributes.integer("depth");
  const std::size_t kept = a.type.shape.size() - summed;

  work.kind = KernelWork::Kind::product;
  work.is_transposed = node.attributes.flag("transpose_a");
  work.rows = elements_along(portion, a, work.is_transposed ? summed : 0, kept);
  work.depth = elements_along(portion, a, work.is_transposed ? 0 : kept, summed);
  work.columns = elements_in(portion, graph.values[node.inputs[1]]) / work.depth;
  work.flops = 2 * work.rows * work.columns * work.depth;
}

void measure_head(KernelWork& work, const Graph& graph, const Node& node, const Portion& portion) {
  const ValueInfo& head = graph.values[node.inputs[1]];
  work.kind = KernelWork::Kind::product;
  work.columns = size_in(portion, head, 0);
  work.depth = size_in(portion, head, 1);
  work.rows = elements_in(portion, graph.values[node.inputs[0]]) / work.depth;
  work.logits = work.rows * work.columns;
  work.flops = 2 * std::min<double>(node.outputs.size(), 3) * work.logits * work.depth;
}

void measure_attention(KernelWork& work, const Graph& graph, const Node& node,
                       const Portion& portion) {
  const std::size_t first = node.op == &op::attention ? 0 : 3;
  const ValueInfo& query = graph.values[node.inputs[first]];
  const ValueInfo& key = graph.values[node.inputs[first + 1]];

  work.kind = KernelWork::Kind::attention;
  work.rows = elements_along(portion, query, 0, 3);
  work.columns = size_in(portion, key, 1);
  work.depth = size_in(portion, query, 3);
  work.flops = node.op->flops(graph, node) *
               (work.rows * work.depth / static_cast<double>(element_count(query.type.shape))) *
               (work.columns / static_cast<double>(key.type.shape[1].size));
}

// Any other op's FLOPs shrink with each letter of its signature that is split.
void measure_declared(KernelWork& work, const Graph& graph, const Node& node,
                      const Portion& portion) {
  const Signature signature = node.op->signature(graph, node);
  std::map<char, double> held;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueInfo& value = graph.values[node.inputs[i]];
    for (std::size_t dim = 0; dim < value.type.shape.size(); ++dim) {
      const auto whole = static_cast<double>(value.type.shape[dim].size);
      held.try_emplace(signature.inputs[i][dim], size_in(portion, value, dim) / whole);
    }
    if (work.dtype == DType::int64) work.dtype = value.type.dtype;
  }

  work.kind = KernelWork::Kind::other;
  work.flops = node.op->flops(graph, node);
  for (const auto& [letter, share] : held) work.flops *= share;
}

double product_seconds(const KernelWork& work, const Processor& processor, double traffic) {
  const Tuning& tuning = processor.tuning;
  double rate = processor.matmul_rate(work.dtype) * tuning.matmul_share;
  if (work.is_transposed) rate *= tuning.transposed_share;

  // Tokens are never the inner dimension of a matrix, so their count needs no alignment.
  const double width = work.is_transposed ? work.rows : work.depth;
  const bool is_aligned = std::fmod(width, 8) == 0 && std::fmod(work.columns, 8) == 0;
  if (!is_aligned && work.dtype != DType::fp32) rate *= tuning.unaligned_share;

  // A deep product is also split along its depth, which fills the last wave.
  constexpr double deepest_wave = 4096;
  const auto padding = [&](double side) {
    return std::ceil(side / tuning.tile) * tuning.tile / side;
  };
  const double flops = (work.flops * padding(work.rows) * padding(work.columns)) +
                       (2 * tuning.idle_outputs * std::min(work.depth, deepest_wave));

  // The loss goes over the head and its gradient once for each chunk of tokens.
  if (work.logits > 0) traffic *= std::ceil(work.rows / tuning.head_rows);
  return std::max((flops / rate) + (tuning.exposure * traffic), traffic);
}

}  // namespace

double size_in(const Portion& portion, const ValueInfo& value, std::size_t dim) {
  const Dim& whole = value.type.shape[dim];
  const Axes split = value.layout.split[dim] - value.layout.stacked;
  if (whole.name == role::batch) return portion.rows;

  std::int64_t size = whole.size * whole.readers;
  for (const Axis axis : all_axes) {
    if (!split.has(axis)) continue;
    const Mesh& mesh = portion.mesh;
    const bool is_unequal = axis == Axis::tp && !mesh.tp_shares.empty() && takes_tp_shares(whole);
    size = is_unequal ? parts_by_share(size, mesh.tp, mesh.tp_shares)[portion.place.tp].size()
                      : divide_up(size, mesh[axis]);
  }
  return static_cast<double>(divide_up(size, whole.readers * whole.tiles));
}

double elements_in(const Portion& portion, const ValueInfo& value) {
  const int flat = value.layout.flat;
  const double own = flat > 1 ? load_of(portion.mesh.zero_shares, portion.place.dp) / flat : 1;
  return own * elements_along(portion, value, 0, value.type.shape.size());
}

double bytes_in(const Portion& portion, const ValueInfo& value) {
  return elements_in(portion, value) * static_cast<double>(size_of(value.type.dtype));
}

KernelWork work_of(const Graph& graph, const Node& node, const Portion& portion) {
  KernelWork work{.bytes = operand_bytes(graph, node, portion)};
  if (is_left_to_aten(node)) work.bytes *= imported_passes;
  if (node.inputs.empty()) return work;

  work.dtype = graph.values[node.inputs[0]].type.dtype;
  if (node.op == &op::matmul) {
    measure_matmul(work, graph, node, portion);
  } else if (node.op == &op::head_loss) {
    measure_head(work, graph, node, portion);
  } else if (node.op == &op::attention || node.op == &op::attention_grad) {
    measure_attention(work, graph, node, portion);
  } else if (node.op == &op::cross_entropy) {
    work = {.logits = elements_in(portion, graph.values[node.inputs[0]])};
  } else if (node.op->flops != nullptr) {
    measure_declared(work, graph, node, portion);
  }
  return work;
}

double kernel_seconds(const KernelWork& work, const Processor& processor) {
  const Tuning& tuning = processor.tuning;
  const double memory_rate = processor.memory_rate * tuning.memory_share;
  const double traffic = work.bytes / memory_rate;

  double seconds = tuning.passes * traffic;
  if (work.kind == KernelWork::Kind::product) {
    seconds = product_seconds(work, processor, traffic);
  } else if (work.kind == KernelWork::Kind::attention) {
    const double rate = processor.matmul_rate(work.dtype) * tuning.attention_share;
    seconds = std::max(work.flops / rate * (1 + (tuning.attention_keys / work.columns)), traffic);
  } else if (work.kind == KernelWork::Kind::other) {
    const double rate = processor.matmul_rate(work.dtype) * tuning.matmul_share;
    seconds = std::max((work.flops / rate) + (tuning.exposure * traffic), traffic);
  }
  return tuning.kernel_seconds + seconds + (work.logits * tuning.logit_bytes / memory_rate);
}

}  // namespace plait
