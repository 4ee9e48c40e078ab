// What each instruction of a program costs on a cluster, if it never has to wait.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "compile/program.h"
#include "compile/settings.h"
#include "plan/cluster.h"

namespace plait {

// What a rank's time goes to. The four axes stand for transfers and waiting along them.
enum class Cause : std::uint8_t { arithmetic, memory, launch, tp, cp, dp, pp, offload, sync };

constexpr std::size_t cause_count = 9;

constexpr std::string_view name_of(Cause cause) {
  constexpr std::array<std::string_view, cause_count> names = {"arithmetic",
                                                               "memory bandwidth",
                                                               "kernel launches",
                                                               "tensor-parallel sums",
                                                               "the context ring",
                                                               "data-parallel traffic",
                                                               "pipeline bubbles and traffic",
                                                               "offload",
                                                               "rounds between islands"};
  return names.at(static_cast<std::size_t>(cause));
}

struct NodePrice {
  Cause cause = Cause::arithmetic;
  double launch = 0;  // seconds of the host thread
  double busy = 0;    // seconds in which the device can do nothing else
  double link = 0;    // seconds that a transfer takes
  double drag = 0;    // the part of those by which it delays the kernels that run meanwhile
  bool crosses_nodes = false;
  bool holds_host = false;  // the host issues nothing more until the node has ended
};

// The way between a rank's device and the home of what it offloads.
struct StorePrice {
  double rate = 0;
  double interference = 0;
};

struct Prices {
  std::vector<NodePrice> nodes;
  std::vector<double> value_bytes;
  std::vector<StorePrice> stores;  // by pipeline rank
};

struct PriceOptions {
  OffloadTarget offload_target = OffloadTarget::host;
  int islands = 1;  // that run the program side by side
};

// `rows` has, for each replica, the mean number of rows in its micro-batches. Of the ranks that run
// the same instructions, the slowest stands for all.
Prices price(const Program& program, const Cluster& cluster, std::span<const double> rows,
             const PriceOptions& options = {});

StorePrice store_price(const Berth& berth, OffloadTarget target);

// Of an update that moves `bytes` of offloaded state, while the node's other ranks do the same.
double host_update_seconds(const Berth& berth, OffloadTarget target, double bytes);

}  // namespace plait
