// The helper of predict_runs.py. For each line of JSON that describes a run, it compiles the run's
// program, prices it as the run's framework would execute it, and prints the forecast as a line.
#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "compile/compile.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "models/model.h"
#include "plan/catalogue.h"
#include "plan/kernel_time.h"
#include "plan/rehearsal.h"

namespace plait {
namespace {

using Json = nlohmann::json;

// What does not depend on the constants, so that a fit compiles each run once.
struct CompiledRun {
  Rehearsal rehearsal;
  Portion portion;
  Json memory;  // of the first stage, which holds the most micro-batches
};

Strategy strategy_of(const Json& run) {
  const std::map<std::string, Recompute> kinds = {
      {"none", Recompute::none}, {"selective", Recompute::selective}, {"full", Recompute::full}};
  return {.mesh = {.pp = run["pp"], .dp = run["dp"], .cp = run["cp"], .tp = run["tp"]},
          .sequence_parallel = run["sequence_parallel"],
          .micro_batches = run["micro_batches"],
          .virtual_stages = run["virtual_stages"],
          .stage_layers = run["stage_layers"],
          .zero = run["zero"],
          .shard_group = run["shard_group"],
          .recompute = kinds.at(run["recompute"])};
}

// Other frameworks do not keep all transfers in one order, so a message waits only for its sender.
// Some reduce gradients only when the pipeline has drained. The frees go, since they take no time.
void reorder(Program& program, bool overlaps_dp) {
  const auto node = [&](const Instruction& each) -> const Node& {
    return program.graph.nodes[each.subject];
  };
  for (Instructions& code : program.ranks) {
    std::erase_if(code, [&](const Instruction& each) {
      return each.opcode == Opcode::free ||
             (each.opcode == Opcode::wait && node(each).op == &op::send);
    });
    std::ranges::stable_partition(code, [&](const Instruction& each) {
      return each.opcode == Opcode::start && node(each).op == &op::receive;
    });
    if (overlaps_dp) continue;
    std::ranges::stable_partition(
        code, [&](const Instruction& each) { return node(each).phase != Phase::update; });
  }
}

CompiledRun compile_run(const Json& run) {
  const Strategy strategy = strategy_of(run);
  const ModelOptions options{.dtype = parse_dtype(run["precision"].get<std::string>()).value(),
                             .batch = run["micro_batch"].get<std::int64_t>() * strategy.mesh.dp,
                             .seq = run["seq"],
                             .dropout = run["dropout"]};
  const Graph model = build_model(run["config"].dump(), options);
  Rehearsal rehearsal = rehearse(lower(model, {}, strategy), strategy);

  const Footprint first = footprint_of(rehearsal, {}, {.on_gpu = true});
  reorder(rehearsal.program, run["overlaps_dp"]);
  if (rehearsal.round_fewer) reorder(*rehearsal.round_fewer, run["overlaps_dp"]);
  return {.rehearsal = std::move(rehearsal),
          .portion = {.mesh = strategy.mesh, .rows = run["rows"]},
          .memory = {{"weights", first.weights},
                     {"gradients", first.gradients},
                     {"optimizer", first.optimizer},
                     {"activations", first.activations}}};
}

// The constants that a fit may try in place of those in src/plan.
std::map<std::string, double*> constants_in(Tuning& tuning, Link& link, Link& network) {
  return {{"matmul_share", &tuning.matmul_share},
          {"attention_share", &tuning.attention_share},
          {"attention_keys", &tuning.attention_keys},
          {"idle_outputs", &tuning.idle_outputs},
          {"exposure", &tuning.exposure},
          {"head_rows", &tuning.head_rows},
          {"passes", &tuning.passes},
          {"logit_bytes", &tuning.logit_bytes},
          {"launch_seconds", &tuning.launch_seconds},
          {"interference", &tuning.interference},
          {"link_share", &link.share},
          {"network_rate", &network.rate},
          {"network_share", &network.share},
          {"network_latency", &network.latency}};
}

Cluster cluster_of(const Json& request) {
  Cluster cluster = find_cluster(request["cluster"].get<std::string>());
  Machine& machine = cluster.machines[0];
  const std::string link = request["link"];
  if (!link.empty()) {
    machine.link = link_between(find_gpu(machine.devices[0].name), 2, find_link_kind(link));
  }

  Tuning tuning = machine.devices[0].tuning;
  const auto constants = constants_in(tuning, machine.link, cluster.network);
  for (const auto& [name, value] : request["constants"].items()) *constants.at(name) = value;
  if (!request["constants"].contains("network_rate")) {
    cluster.network.rate *= request["habits"]["unstated_network"].get<double>();
  }
  if (request["run"]["zero"] > 0) {
    const double share = request["habits"]["latency_share"];
    machine.link.latency *= share;
    cluster.network.latency *= share;
  }
  for (Processor& device : machine.devices) device.tuning = tuning;
  return cluster;
}

// Changes Plait's prices into those of another framework. bench/frameworks.py explains its habits.
class Imitator {
 public:
  Imitator(const CompiledRun& run, const Processor& processor, const Json& habits)
      : graph_(run.rehearsal.program.graph),
        portion_(run.portion),
        processor_(processor),
        habits_(habits) {}

  Prices run(Prices prices) const {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      NodePrice& price = prices.nodes[id];
      if (node.op->transfer) {
        adapt_transfer(node, price);
      } else if (node.op == &op::attention || node.op == &op::attention_grad) {
        adapt_attention(node, price);
      } else if (is_view(node)) {
        price = {};
      } else if (is_per_step(node.phase)) {
        price.launch = 0;  // one kernel updates many tensors
      }
    }
    repeat_forward_work(prices);
    return prices;
  }

 private:
  [[nodiscard]] double number(const char* name) const { return habits_[name].get<double>(); }
  [[nodiscard]] bool has(const char* name) const { return habits_[name].get<bool>(); }

  // Plait copies where PyTorch only changes strides.
  static bool is_view(const Node& node) {
    return node.op == &op::reshard || node.op->name == "unstack";
  }

  void adapt_transfer(const Node& node, NodePrice& price) const {
    const bool is_message = node.over.empty();
    const bool is_gradient =
        !is_message && node.op != &op::all_gather && graph_.values[node.inputs[0]].parameter >= 0;
    double scale = is_gradient ? number("gradient_bytes") / 4 : 1;
    if (price.cause == Cause::dp) scale /= number("collective_share");
    if (price.cause == Cause::tp) scale *= number("tp_exposed");
    if (is_message && price.crosses_nodes) scale /= number("message_parts");

    price.link = (scale * price.link) + (is_message ? number("message_seconds") : 0);
    price.holds_host = node.op == &op::receive;
    if (is_per_step(node.phase) || price.holds_host) price.launch = 0;
    const bool overlaps = price.cause == Cause::cp || node.op == &op::receive ||
                          (price.cause == Cause::dp && has("overlaps_dp")) ||
                          (price.cause == Cause::tp && has("overlaps_tp"));
    if (!overlaps) price.busy = price.link;
  }

  // Unfused attention multiplies all pairs, masked or not, and moves their scores through memory.
  [[nodiscard]] double unfused_seconds(const Node& node, bool backward) const {
    const KernelWork work = work_of(graph_, node, portion_);
    const double scores = work.rows * work.columns;
    const double flops = (backward ? 8 : 4) * scores * work.depth;
    const double bytes = (backward ? 1.5 : 1) * scores * number("score_bytes") *
                         static_cast<double>(size_of(work.dtype)) / 2;
    return (flops / (processor_.matmul_rate(work.dtype) * processor_.tuning.matmul_share)) +
           (bytes / (processor_.memory_rate * processor_.tuning.memory_share));
  }

  void adapt_attention(const Node& node, NodePrice& price) const {
    const bool backward = node.op == &op::attention_grad;
    if (has("fused_attention")) {
      price.busy /= number("attention_speed");
      return;
    }
    price.busy = unfused_seconds(node, backward);
    if (backward && has("repeats_attention")) price.busy += unfused_seconds(node, false);
    price.launch *= 5;
  }

  // Adds forward work that Plait does not repeat to each layer's first backward kernel: its last
  // matmul and what follows, whose results no gradient needs, or a share of its matmuls.
  void repeat_forward_work(Prices& prices) const {
    struct Extra {
      NodePrice tail;
      double products = 0;
      bool is_added = false;
    };
    std::vector<Extra> extras(block_count(graph_));
    const double repeated_share = number("repeated_products");
    const bool repeats_tail = has("repeats_whole_layer");

    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      NodePrice& price = prices.nodes[id];
      const bool is_layer = node.block > 0 && node.block + 1 < std::ssize(extras);
      if (!is_layer || price.cause == Cause::dp || price.cause == Cause::pp) continue;

      Extra& extra = extras[node.block];
      if (node.phase == Phase::forward) {
        if (node.op == &op::matmul) {
          extra.tail = {};
          extra.products += price.busy;
        }
        extra.tail.busy += std::max(price.busy, price.link);
        extra.tail.launch += price.launch;
      } else if (node.op == &op::matmul && !std::exchange(extra.is_added, true)) {
        price.busy += (repeated_share * extra.products) + (repeats_tail ? extra.tail.busy : 0);
        price.launch += repeats_tail ? extra.tail.launch : 0;
      }
    }
  }

  const Graph& graph_;
  const Portion& portion_;
  const Processor& processor_;
  const Json& habits_;
};

Json forecast(const CompiledRun& run, const Json& request) {
  const Cluster cluster = cluster_of(request);
  const Program& program = run.rehearsal.program;
  const Prices own = price(program, cluster, std::vector(program.mesh.dp, run.portion.rows));
  const Prices prices = Imitator(run, cluster.machines[0].devices[0], request["habits"]).run(own);

  const Simulation step = simulate(run.rehearsal, prices);
  return {{"seconds", step.seconds + request["habits"]["step_seconds"].get<double>()},
          {"memory", run.memory}};
}

}  // namespace
}  // namespace plait

int main() {
  std::map<std::string, plait::CompiledRun> compiled;
  for (std::string line; std::getline(std::cin, line);) {
    plait::Json answer;
    try {
      const plait::Json request = plait::Json::parse(line);
      const std::string key = request["run"].dump();
      if (!request["keep"]) compiled.clear();
      if (!compiled.contains(key)) compiled[key] = plait::compile_run(request["run"]);
      answer = plait::forecast(compiled[key], request);
    } catch (const std::exception& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << answer << '\n' << std::flush;
  }
}
