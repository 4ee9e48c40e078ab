#include "plan/prices.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include "base/error.h"
#include "compile/groups.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "plan/kernel_time.h"
#include "plan/link_time.h"
#include "plan/shares.h"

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

// A rank, and its part of the work.
struct RankLoad {
  Berth berth;
  Portion portion;
};

// One of each kind among the ranks that run a list of instructions. The first takes longest for a
// micro-batch.
std::vector<RankLoad> loads_of(const Program& program, int stage, std::span<const Berth> berths,
                               std::span<const double> rows) {
  const Mesh& mesh = program.mesh;
  const auto shares = [&](const Portion& portion) {
    return std::tuple(portion.rows, load_of(mesh.tp_shares, portion.place.tp),
                      zero_share_at(mesh, portion.place));
  };

  const auto host = [](const Berth& berth) {
    return std::tuple(berth.machine->memory_rate, berth.machine->disk_rate, ranks_on_node(berth));
  };

  std::vector<RankLoad> kinds;
  for (int rank = 0; rank < std::ssize(berths); ++rank) {
    const Place place = place_of(mesh, rank % rank_count(mesh));
    if (place.pp != stage) continue;
    const RankLoad load{berths[rank], {.mesh = mesh, .rows = rows[place.dp], .place = place}};
    const auto is_alike = [&](const RankLoad& other) {
      return shares(other.portion) == shares(load.portion) &&
             *other.berth.processor == *load.berth.processor &&
             host(other.berth) == host(load.berth);
    };
    if (std::ranges::none_of(kinds, is_alike)) kinds.push_back(load);
  }

  const auto slowest = std::ranges::max_element(kinds, {}, [&](const RankLoad& load) {
    double seconds = 0;
    for (const Node& node : program.graph.nodes) {
      if (node.op->transfer || is_per_step(node.phase) || !runs_on(node, stage, mesh.pp)) continue;
      seconds += kernel_seconds(work_of(program.graph, node, load.portion), *load.berth.processor);
    }
    return seconds;
  });
  std::iter_swap(kinds.begin(), slowest);
  return kinds;
}

class Pricer {
 public:
  Pricer(const Program& program, const Cluster& cluster, std::span<const double> rows,
         const PriceOptions& options)
      : graph_(program.graph),
        mesh_(program.mesh),
        cluster_(cluster),
        options_(options),
        berths_(berths_of(cluster)),
        largest_{
            .mesh = mesh_,
            .rows = std::ranges::max(rows),
            .place = {.dp = most_loaded(mesh_.zero_shares), .tp = most_loaded(mesh_.tp_shares)}} {
    const int ranks = rank_count(mesh_) * options.islands;
    if (ranks > std::ssize(berths_) || std::ssize(rows) != mesh_.dp) {
      fail("the program's mesh does not match the cluster {} or the replicas' rows", cluster.name);
    }
    berths_.resize(ranks);
    for (int stage = 0; stage < mesh_.pp; ++stage) {
      loads_.push_back(loads_of(program, stage, berths_, rows));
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
    const auto store = [&](const RankLoad& load) {
      return store_price(load.berth, options_.offload_target);
    };
    for (const std::vector<RankLoad>& loads : loads_) {
      const auto stores = std::views::transform(loads, store);
      prices.stores.push_back(std::ranges::min(stores, {}, &StorePrice::rate));
    }
    return prices;
  }

 private:
  [[nodiscard]] int rank_of(int stage) const { return rank_of_stage(stage, mesh_.pp); }

  [[nodiscard]] NodePrice kernel_price(const Node& node) const {
    const bool is_on_host = runs_on_host(graph_, node);
    NodePrice price{.cause = node.op->flops != nullptr ? Cause::arithmetic : Cause::memory};
    if (is_on_host) price = {.cause = Cause::offload, .holds_host = true};

    for (const int stage : node.stages) {
      // The update's load does not follow the rows, so any rank may be the last to finish it.
      const std::span loads(loads_[rank_of(stage)]);
      for (const auto& [berth, portion] : is_per_step(node.phase) ? loads : loads.first(1)) {
        const KernelWork work = work_of(graph_, node, portion);
        const double seconds = is_on_host
                                   ? host_update_seconds(berth, options_.offload_target, work.bytes)
                                   : kernel_seconds(work, *berth.processor);
        price.busy = std::max(price.busy, seconds);
        price.launch = std::max(price.launch, berth.processor->tuning.launch_seconds);
      }
    }
    return price;
  }

  [[nodiscard]] Party party_of(const Node& node) const {
    Party party{.over = node.over, .stages = {rank_of(node.stages[0])}};
    if (node.over.empty()) {
      party.stages.push_back(peer_of(node));
      return party;
    }
    if (node.over.has(Axis::pp)) party.stages = node.stages;
    party.shard_group = flat_of(graph_, node);
    party.across_groups = node.op == &op::all_reduce;
    return party;
  }

  [[nodiscard]] double link_seconds(const Node& node, const Route& route) const {
    const bool grows = node.op == &op::all_gather || node.op == &op::receive;
    double bytes = 0;
    for (const ValueId value : grows ? node.outputs : node.inputs) {
      bytes += bytes_in(largest_, graph_.values[value]);
    }

    if (node.attributes.all().contains("servers")) {
      // A link's rate covers an equal part of the adding, and a server has more.
      const auto servers = static_cast<int>(node.attributes.integer("servers"));
      const double adding = (route.ranks + 1) * ((bytes / servers) - (bytes / route.ranks));
      return server_seconds(route, servers, bytes) + (adding / berths_[0].processor->memory_rate);
    }
    if (node.op == &op::all_reduce) return all_reduce_seconds(route, bytes);
    if (node.op == &op::all_gather || node.op == &op::reduce_scatter) {
      // The largest of unequal parts sets the pace.
      const bool is_zero = node.over.has(Axis::dp);
      return ring_seconds(route,
                          bytes * (is_zero ? load_of(mesh_.zero_shares, largest_.place.dp) : 1));
    }
    return send_seconds(route, bytes);
  }

  NodePrice transfer_price(const Node& node) {
    const auto [known, is_new] = routes_.try_emplace(party_of(node));
    if (is_new)
      known->second = route_of(known->first, mesh_, berths_, cluster_.network, options_.islands);
    const Route& route = known->second;

    const Processor& processor = *loads_[rank_of(node.stages[0])][0].berth.processor;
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
  PriceOptions options_;
  std::vector<Berth> berths_;
  Portion largest_;
  std::vector<std::vector<RankLoad>> loads_;  // by pipeline rank
  std::map<Party, Route> routes_;
};

}  // namespace

Prices price(const Program& program, const Cluster& cluster, std::span<const double> rows,
             const PriceOptions& options) {
  return Pricer(program, cluster, rows, options).run();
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
