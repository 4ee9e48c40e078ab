#include "plan/cluster.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "plan/catalogue.h"
#include "plan/cluster_file.h"

namespace plait {
namespace {

// Removes what follows the last `mark`, and returns it.
std::optional<std::string_view> take_suffix(std::string_view& name, char mark) {
  const std::size_t at = name.rfind(mark);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view suffix = name.substr(at + 1);
  name = name.substr(0, at);
  return suffix;
}

// Removes a count such as "8x". The 4090 of "4090" is not one.
std::optional<int> take_count(std::string_view& name) {
  const std::size_t end = name.find_first_not_of("0123456789");
  if (end == 0 || end == std::string_view::npos || (name[end] != 'x' && name[end] != 'X')) {
    return std::nullopt;
  }
  int count = 0;
  std::from_chars(name.begin(), name.begin() + end, count);
  if (count < 1 || count > most_devices) {
    refuse("{} is not a count from 1 to {}; write one such as 8xH100", name.substr(0, end),
           most_devices);
  }
  name.remove_prefix(end + 1);
  return count;
}

double parse_price(std::string_view word) {
  double price = -1;
  if (std::from_chars(word.begin(), word.end(), price).ptr != word.end() || !std::isfinite(price) ||
      price < 0) {
    refuse("'{}' is not a price; give that of a GPU for an hour, as in 8xH100@2.5", word);
  }
  return price;
}

Cluster parse_name(std::string_view name) {
  Cluster cluster{.name = std::string(name)};
  const std::optional<std::string_view> price = take_suffix(name, '@');
  std::vector<LinkKind> links;
  while (const auto link = take_suffix(name, '+')) links.push_back(find_link_kind(*link));

  const std::optional<int> first = take_count(name);
  const std::optional<int> second = take_count(name);
  const int nodes = second ? *first : 1;
  const int devices = second.value_or(first.value_or(1));
  if (nodes * devices > most_devices) {
    refuse("{} devices are more than the {} that Plait runs on; use fewer", nodes * devices,
           most_devices);
  }

  // A name says nothing of the host, so it gets the memory that such machines usually have.
  const Gpu gpu = find_gpu(name);
  Machine machine{.count = nodes,
                  .devices = std::vector(devices, gpu.processor),
                  .link = link_between(gpu, devices, gpu.link),
                  .memory = 3 * devices * gpu.processor.memory,
                  .memory_rate = 25 * giga * (devices + 1)};
  if (price) machine.price_per_hour = devices * parse_price(*price);
  cluster.network = usual_network(gpu, devices);

  if (const auto networks = std::ranges::count_if(links, is_network);
      networks > 1 || std::ssize(links) - networks > 1) {
    warn("{} names two links for one place, and only the first counts; leave one out",
         cluster.name);
  }
  for (const LinkKind kind : links) {
    if (is_network(kind)) {
      if (kind != cluster.network.kind) cluster.network = usual_link(kind);
    } else {
      machine.link = link_between(gpu, devices, kind);
    }
  }
  cluster.machines.push_back(std::move(machine));
  return cluster;
}

}  // namespace

Cluster find_cluster(std::string_view name_or_path) {
  const std::filesystem::path path(name_or_path);
  std::error_code ignored;
  if (path.extension() == ".toml" || path.has_parent_path() || is_regular_file(path, ignored)) {
    return read_cluster_file(path);
  }
  try {
    return parse_name(name_or_path);
  } catch (const InputError& error) {
    refuse("--cluster {}: {}", name_or_path, error.what());
  }
}

int device_count(const Cluster& cluster) {
  int count = 0;
  for (const Machine& machine : cluster.machines) count += machine.count * machine.devices.size();
  return count;
}

int node_count(const Cluster& cluster) {
  int count = 0;
  for (const Machine& machine : cluster.machines) count += machine.count;
  return count;
}

bool is_cpu(const Cluster& cluster) { return cluster.machines[0].devices[0].is_cpu; }

DType default_precision(const Cluster& cluster) {
  const bool has_bf16 = std::ranges::all_of(berths_of(cluster), [](const Berth& berth) {
    return !berth.processor->is_cpu && berth.processor->bf16_rate > 0;
  });
  return has_bf16 ? DType::bf16 : DType::fp32;
}

std::vector<Berth> berths_of(const Cluster& cluster) {
  std::vector<Berth> berths;
  int node = 0;
  for (const Machine& machine : cluster.machines) {
    for (int copy = 0; copy < machine.count; ++copy, ++node) {
      for (const Processor& processor : machine.devices) {
        berths.push_back({.node = node, .machine = &machine, .processor = &processor});
      }
    }
  }
  return berths;
}

}  // namespace plait
