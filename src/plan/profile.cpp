#include "plan/profile.h"

#include <algorithm>

#include "compile/passes.h"
#include "compile/placement.h"
#include "compile/scratch.h"
#include "graph/op.h"

namespace plait {
namespace {

// Layers are alike if they run the same ops at the same costs. The last of them stands for all.
std::map<int, double> layer_kinds(const Graph& graph, int layers) {
  using Kernels = std::vector<std::pair<std::string_view, double>>;
  std::vector<Kernels> blocks(layers + 2);
  for (const Node& node : graph.nodes) {
    blocks[node.block].emplace_back(node.op->name, cost_of(graph, node));
  }

  std::map<Kernels, int> standing_for;
  std::map<int, double> kinds;
  for (int block = layers; block > 0; --block) {
    kinds[standing_for.try_emplace(std::move(blocks[block]), block).first->second] += 1.0 / layers;
  }
  return kinds;
}

// Without attention, enough for a fine split.
std::int64_t head_count(const Graph& model) {
  for (const ValueInfo& value : model.values) {
    const auto heads = std::ranges::find(value.type.shape, role::heads, &Dim::name);
    if (heads != value.type.shape.end()) return heads->size;
  }
  return 32;
}

Graph sample_blocks(Graph graph, int layers, const std::map<int, double>& kinds) {
  std::erase_if(graph.nodes, [&](const Node& node) {
    return node.block > 0 && node.block <= layers && !kinds.contains(node.block);
  });
  graph.results.clear();
  for (const Node& node : graph.nodes) {
    graph.results[std::to_string(node.outputs[0])] = node.outputs[0];  // so that no pass prunes it
  }
  return graph;
}

// The layouts that `shard` would give, short of sequence parallelism and of the collectives.
Graph split_by_role(Graph graph) {
  for (ValueInfo& value : graph.values) {
    for (std::size_t dim = 0; dim < value.type.shape.size(); ++dim) {
      const std::string& name = value.type.shape[dim].name;
      if (is_length(name) || name == role::height) value.layout.split[dim] = {Axis::cp};
      if (std::ranges::count(role::of_tensor_parallelism, name) > 0)
        value.layout.split[dim] = {Axis::tp};
    }
  }
  return graph;
}

Portion equal_portion(const Strategy& strategy, double rows) {
  return {.mesh = {.cp = strategy.mesh.cp, .tp = strategy.mesh.tp}, .rows = rows};
}

class BlockProfiler {
 public:
  BlockProfiler(const Graph& graph, const Strategy& strategy, double rows,
                const Processor& processor)
      : graph_(graph),
        portion_(equal_portion(strategy, rows)),
        sequence_ranks_(strategy.sequence_parallel ? strategy.mesh.tp : 1),
        processor_(processor) {}

  // Adds `share` of the block to `profile`.
  void add(int block, double share, BlockProfile& profile) const {
    std::map<ValueId, Uses> uses;
    for (const Node& node : graph_.nodes) {
      if (node.block != block) continue;
      add_kernel(node, share, profile);
      for (const ValueId input : node.inputs) uses[input].note(node, false);
      for (const ValueId output : node.outputs) uses[output].note(node, true);
    }
    for (const auto& [value, how] : uses) add_value(value, how, share, profile);
  }

 private:
  struct Uses {
    bool in_forward = false;
    bool after_forward = false;
    bool in_weight = false;
    bool by_matmul = false;
    bool is_written = false;

    void note(const Node& node, bool writes) {
      (node.phase == Phase::forward ? in_forward : after_forward) = true;
      is_written |= writes;
      in_weight |= node.phase == Phase::weight;
      by_matmul |= node.op == &op::matmul && !writes;
    }
  };

  [[nodiscard]] bool is_split(ValueId value) const {
    return graph_.values[value].layout.splitting().has(Axis::tp);
  }

  void add_kernel(const Node& node, double share, BlockProfile& profile) const {
    const auto split = [&](ValueId value) { return is_split(value); };
    const bool reads_split = std::ranges::any_of(node.inputs, split);

    KernelWork work = work_of(graph_, node, portion_);
    if (!reads_split) work.bytes /= sequence_ranks_;
    const int turns = work.kind == KernelWork::Kind::attention ? portion_.mesh.cp : 1;
    const double seconds = share * turns * kernel_seconds(work, processor_);

    double& not_forward = node.phase == Phase::weight ? profile.weight : profile.backward;
    (node.phase == Phase::forward ? profile.forward : not_forward) += seconds;
    profile.kernels += share * turns;
    if (work.kind == KernelWork::Kind::attention) profile.attention += seconds;
    if (node.phase != Phase::forward) return;

    if (is_left_to_aten(node)) {
      profile.largest_imported =
          std::max(profile.largest_imported, elements_in(portion_, graph_.values[node.outputs[0]]));
    }
    if (reads_split && !is_split(node.outputs[0])) profile.tensor_sums += share;
    if (node.op == &op::attention) {
      profile.key_bytes += share * bytes_in(portion_, graph_.values[node.inputs[1]]);
    }
  }

  void add_value(ValueId id, const Uses& uses, double share, BlockProfile& profile) const {
    const ValueInfo& value = graph_.values[id];
    if (value.lifetime == Lifetime::run) {
      const double elements = elements_in(portion_, value);
      profile.parameters += share * elements;
      if (is_frozen(graph_, value)) profile.frozen += share * elements;
      profile.largest_parameter = std::max(profile.largest_parameter, elements);
      profile.tensors += share;
    }
    const Shape& shape = value.type.shape;
    if (value.lifetime != Lifetime::micro_batch || shape.empty() || shape[0].name != role::batch) {
      return;
    }

    const bool is_gathered = is_split(id) || uses.by_matmul;
    const double bytes = bytes_in(portion_, value) / (is_gathered ? 1 : sequence_ranks_);
    profile.largest_activation = std::max(profile.largest_activation, bytes);
    if (uses.in_forward && !uses.is_written && !value.is_input()) {
      profile.incoming = std::max(profile.incoming, bytes_in(portion_, value));
    }
    if (uses.in_forward && uses.after_forward) profile.kept += share * bytes;
    if (uses.in_weight) profile.kept_for_weight += share * bytes;
  }

  const Graph& graph_;
  Portion portion_;
  int sequence_ranks_;
  const Processor& processor_;
};

void measure_head(const Graph& graph, const Portion& portion, ModelProfile& profile) {
  const auto head = std::ranges::find(graph.nodes, &op::head_loss, &Node::op);
  if (head == graph.nodes.end()) return;
  profile.logits = work_of(graph, *head, portion).logits;

  const bool is_tied = std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.block == 0 && std::ranges::count(node.inputs, head->inputs[1]) > 0;
  });
  if (is_tied) profile.tied_parameters = elements_in(portion, graph.values[head->inputs[1]]);
}

}  // namespace

Profiler::Profiler(const Graph& model, const Processor& processor)
    : layers_(layer_count(model)), heads_(head_count(model)), processor_(processor) {
  Graph both_passes = differentiate(model);
  kinds_ = layer_kinds(both_passes, layers_);
  const Graph sample = prune(sample_blocks(std::move(both_passes), layers_, kinds_));
  for (const Recompute kind : {Recompute::none, Recompute::selective, Recompute::full}) {
    samples_.at(static_cast<std::size_t>(kind)) =
        split_by_role(fuse(recompute(sample, {.recompute = kind})));
  }
}

const ModelProfile& Profiler::profile(const Strategy& strategy, double rows) {
  const auto [known, is_new] = known_.try_emplace(
      {strategy.mesh.tp, strategy.mesh.cp, strategy.sequence_parallel, strategy.recompute, rows});
  ModelProfile& profile = known->second;
  if (!is_new) return profile;

  const Graph& graph = samples_.at(static_cast<std::size_t>(strategy.recompute));
  const BlockProfiler blocks(graph, strategy, rows, processor_);
  blocks.add(0, 1, profile.embedding);
  for (const auto& [block, share] : kinds_) blocks.add(block, share, profile.layer);
  blocks.add(layers_ + 1, 1, profile.head);
  measure_head(graph, equal_portion(strategy, rows), profile);
  profile.activation = std::max(profile.layer.incoming, profile.head.incoming);

  if (strategy.recompute == Recompute::full) {
    Strategy keeping = strategy;
    keeping.recompute = Recompute::none;
    profile.layer.recomputed = this->profile(keeping, rows).layer.kept;
  }
  return profile;
}

double Profiler::speed_of(const Processor& processor) const {
  constexpr double rows = 4;
  BlockProfile layer;
  const BlockProfiler blocks(samples_[0], {}, rows, processor);
  for (const auto& [block, share] : kinds_) blocks.add(block, share, layer);
  if (kinds_.empty()) blocks.add(0, 1, layer);
  return rows / layer.seconds();
}

double model_flops(const Graph& model) {
  double flops = 0;
  for (const Node& node : model.nodes) {
    if (node.op->flops == nullptr) continue;
    const double forward = node.op->flops(model, node) / (node.op == &op::head_loss ? 3 : 1);
    const auto frozen = [&](ValueId input) { return is_frozen(model, model.values[input]); };
    flops += (std::ranges::any_of(node.inputs, frozen) ? 2 : 3) * forward;
  }
  return flops;
}

}  // namespace plait
