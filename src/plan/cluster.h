// The hardware that a job may run on. Rates are in bytes or FLOPs a second.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "plan/tuning.h"

namespace plait {

constexpr double giga = 1e9;
constexpr double tera = 1e12;
constexpr Bytes gibibyte = Bytes{1} << 30;

constexpr int most_devices = 32768;

// What one rank computes on: a GPU, or some of a host's cores.
struct Processor {
  std::string name;
  bool is_cpu = false;
  Bytes memory = 0;
  double memory_rate = 0;
  double fp32_rate = 0;
  double bf16_rate = 0;  // 0 if it lacks the type
  double fp16_rate = 0;
  double host_rate = 0;  // between a GPU and its host's memory
  Tuning tuning;

  [[nodiscard]] double matmul_rate(DType dtype) const {
    if (dtype == DType::bf16) return bf16_rate;
    return dtype == DType::fp16 ? fp16_rate : fp32_rate;
  }

  bool operator==(const Processor&) const = default;
};

enum class LinkKind : std::uint8_t {
  shared_memory,
  nvlink,
  pcie,
  pcie_no_p2p,
  infiniband,
  ethernet,
  wan,
};

struct Link {
  LinkKind kind = LinkKind::shared_memory;
  double rate = 0;     // in each direction: for a device within a machine, or for a whole machine
  double latency = 0;  // seconds for each hop
  double share = 1;    // of the rate, which collectives reach; 1 for a measured rate

  bool operator==(const Link&) const = default;
};

// `count` identical nodes. Where a size is 0 it is unknown, and the planner does not check it.
struct Machine {
  int count = 1;
  std::vector<Processor> devices;
  Link link;  // between its devices

  Bytes memory = 0;
  double memory_rate = 100 * giga;
  Bytes disk = 0;
  double disk_rate = 3 * giga;
  std::optional<double> price_per_hour;  // of one node

  bool operator==(const Machine&) const = default;
};

// Ranks fill the machines in order.
struct Cluster {
  std::string name;
  std::vector<Machine> machines;
  Link network;

  bool operator==(const Cluster&) const = default;
};

// From a file's path, or a name: `[NODESx][DEVICESx]GPU[+LINK…][@PRICE]`, such as `4x8xH100`,
// `2xRTX-3090+nvlink` or `2x8xA100+ethernet@1.5`. The price is for a GPU and an hour.
Cluster find_cluster(std::string_view name_or_path);

int device_count(const Cluster& cluster);
int node_count(const Cluster& cluster);

bool is_cpu(const Cluster& cluster);

// As `plait train` chooses: bf16 on GPUs that all have it, and fp32 elsewhere.
DType default_precision(const Cluster& cluster);

// Where a rank runs. It points into the cluster.
struct Berth {
  int node = 0;
  const Machine* machine = nullptr;
  const Processor* processor = nullptr;
};

// By rank.
std::vector<Berth> berths_of(const Cluster& cluster);

}  // namespace plait
