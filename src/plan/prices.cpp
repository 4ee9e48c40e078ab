#include "plan/prices.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "plan/kernel_time.h"
#include "plan/link_time.h"

namespace plait {
namespace {

constexpr double host_link_share = 0.8;  // of PCIe's rate, for a copy from pinned memory

double ranks_on_node(const Berth& berth) {
  return static_cast<double>(berth.machine->devices.size());
}

Cause cause_of(const Node& transfer) {
  if (transfer.over.empty() || transfer.over.has(Axis::pp)) return Cause::pp;
  if (transfer.over.has(Axis::dp)) return Cause::dp;
  return transfer.over.has(Axis::cp) ? Cause::cp : Cause::tp;
}

// A rank, and the rows in its micro-batches.
struct RankLoad {
  Berth berth;
  double rows = 0;
};

// Of the ranks that run one list of instructions, the one that takes longest for a micro-batch.
RankLoad slowest_rank(const Program& program, int stage, std::span<const Berth> berths,
                      std::span<const double> rows) {
  const Mesh& mesh = program.mesh;
  std::vector<RankLoad> kinds;
  for (const Place& place : places_along(mesh, {.pp = stage}, {Axis::dp, Axis::cp, Axis::tp})) {
    const RankLoad load{.berth = berths[rank_at(mesh, place)], .rows = rows[place.dp]};
    const auto is_alike = [&](const RankLoad& other) {
      return other.rows == load.rows && *other.berth.processor == *load.berth.processor;
    };
    if (std::ranges::none_of(kinds, is_alike)) kinds.push_back(load);
  }

  return *std::ranges::max_element(kinds, {}, [&](const RankLoad& load) {
    double seconds = 0;
    for (const Node& node : program.graph.nodes) {
      if (node.op->transfer || is_per_step(node.phase) || !runs_on(node, stage, mesh.pp)) continue;
      const KernelWork work = work_of(program.graph, node, {.mesh = mesh, .rows = load.rows});
      seconds += kernel_seconds(work, *load.berth.processor);
    }
    return seconds;
  });
}

class Pricer {
 public:
  Pricer(const Program& program, const Cluster& cluster, std::span<const double> rows,
         OffloadTarget target)
      : graph_(program.graph),
        mesh_(program.mesh),
        cluster_(cluster),
        target_(target),
        berths_(berths_of(cluster)),
        largest_{.mesh = mesh_, .rows = std::ranges::max(rows)} {
    if (rank_count(mesh_) > std::ssize(berths_) || std::ssize(rows) != mesh_.dp) {
      fail("the program's mesh does not match the cluster {} or the replicas' rows", cluster.name);
    }
    for (int stage = 0; stage < mesh_.pp; ++stage) {
      loads_.push_back(slowest_rank(program, stage, berths_, rows));
    }
  }

  Prices run() {
    Prices prices;
    for (const Node& node : graph_.nodes) {
      prices.nodes.push_back(node.op->transfer ? transfer_price(node) : kernel_price(node));
    }
    for (const ValueInfo& value : graph_.values) {
      prices.value_bytes.push_back(value.offloaded ? bytes_in(largest_, value) : 0);
    }
    for (const RankLoad& load : loads_) prices.stores.push_back(store_price(load.berth, target_));
    return prices;
  }

 private:
  [[nodiscard]] int rank_of(int stage) const { return rank_of_stage(stage, mesh_.pp); }

  [[nodiscard]] NodePrice kernel_price(const Node& node) const {
    const bool is_on_host = runs_on_host(graph_, node);
    NodePrice price{.cause = node.op->flops != nullptr ? Cause::arithmetic : Cause::memory};
    if (is_on_host) price = {.cause = Cause::offload, .holds_host = true};

    for (const int stage : node.stages) {
      const auto& [berth, rows] = loads_[rank_of(stage)];
      const KernelWork work = work_of(graph_, node, {.mesh = mesh_, .rows = rows});
      const double seconds = is_on_host ? host_update_seconds(berth, target_, work.bytes)
                                        : kernel_seconds(work, *berth.processor);
      price.busy = std::max(price.busy, seconds);
      price.launch = std::max(price.launch, berth.processor->tuning.launch_seconds);
    }
    return price;
  }

  [[nodiscard]] Party party_of(const Node& node) const {
    Party party{.over = node.over, .stages = {rank_of(node.stages[0])}};
    if (node.over.empty()) {
      party.stages.push_back(static_cast<int>(node.attributes.integer("peer")));
      return party;
    }
    if (node.over.has(Axis::pp)) party.stages = node.stages;
    party.shard_group = std::max(graph_.values[node.inputs[0]].layout.flat,
                                 graph_.values[node.outputs[0]].layout.flat);
    party.across_groups = node.op == &op::all_reduce;
    return party;
  }

  [[nodiscard]] double link_seconds(const Node& node, const Route& route) const {
    const bool grows = node.op == &op::all_gather || node.op == &op::receive;
    double bytes = 0;
    for (const ValueId value : grows ? node.outputs : node.inputs) {
      bytes += bytes_in(largest_, graph_.values[value]);
    }

    if (node.op == &op::all_reduce) return all_reduce_seconds(route, bytes);
    if (node.op == &op::all_gather || node.op == &op::reduce_scatter) {
      return ring_seconds(route, bytes);
    }
    return send_seconds(route, bytes);
  }

  NodePrice transfer_price(const Node& node) {
    const auto [known, is_new] = routes_.try_emplace(party_of(node));
    if (is_new) known->second = route_of(known->first, mesh_, berths_, cluster_.network);
    const Route& route = known->second;

    const Processor& processor = *loads_[rank_of(node.stages[0])].berth.processor;
    NodePrice price{.cause = cause_of(node),
                    .launch = processor.tuning.launch_seconds,
                    .link = link_seconds(node, route),
                    .crosses_nodes = route.nodes > 1};

    // On one host, CPU ranks are their own link. A message between stages occupies too few of a
    // GPU's cores to matter.
    const double interference = processor.tuning.interference;
    if (processor.is_cpu && !price.crosses_nodes) price.busy = interference * price.link;
    if (!processor.is_cpu && !node.over.empty()) price.drag = interference;
    return price;
  }

  const Graph& graph_;
  Mesh mesh_;
  const Cluster& cluster_;
  OffloadTarget target_;
  std::vector<Berth> berths_;
  Portion largest_;
  std::vector<RankLoad> loads_;  // by pipeline rank
  std::map<Party, Route> routes_;
};

}  // namespace

Prices price(const Program& program, const Cluster& cluster, std::span<const double> rows,
             OffloadTarget target) {
  return Pricer(program, cluster, rows, target).run();
}

StorePrice store_price(const Berth& berth, OffloadTarget target) {
  const Processor& processor = *berth.processor;
  StorePrice store{.rate = std::min(processor.host_rate * host_link_share,
                                    berth.machine->memory_rate / ranks_on_node(berth))};
  if (processor.is_cpu) store = {.rate = processor.memory_rate / 2, .interference = 1};
  if (target == OffloadTarget::host) return store;

  const double rate = std::min(store.rate, berth.machine->disk_rate / ranks_on_node(berth));
  return {.rate = rate, .interference = store.interference * rate / store.rate};
}

double host_update_seconds(const Berth& berth, OffloadTarget target, double bytes) {
  const Machine& machine = *berth.machine;
  const double in_memory = berth.processor->is_cpu
                               ? bytes / berth.processor->memory_rate
                               : bytes * ranks_on_node(berth) / machine.memory_rate;
  if (target == OffloadTarget::host) return in_memory;
  return std::max(in_memory, bytes * ranks_on_node(berth) / machine.disk_rate);
}

}  // namespace plait
