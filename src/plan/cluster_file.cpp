#include "plan/cluster_file.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "plan/catalogue.h"
#include "plan/section.h"

namespace plait {
namespace {

constexpr int cluster_file_version = 1;
constexpr double micro = 1e-6;

Link read_link(const Section& section, Link link) {
  section.allow_only({"kind", "gb_s", "latency_us", "share"});
  section.read("gb_s", giga, link.rate);
  section.read("latency_us", micro, link.latency, {.least = 0});
  section.read("share", 1, link.share, {.most = 1});
  return link;
}

LinkKind read_kind(const Section& link, bool between_nodes) {
  const std::string name = link.word("kind");
  const LinkKind kind = link.blaming("kind", [&] { return find_link_kind(name); });
  if (is_network(kind) != between_nodes) {
    link.reject("kind", between_nodes
                            ? "this joins a node's devices; use infiniband, ethernet or wan"
                            : "this joins nodes; put it under [network]");
  }
  return kind;
}

Processor read_processor(const Section& section) {
  section.allow_only({"model", "kind", "count", "memory_gib", "memory_gb_s", "fp32_tflops",
                      "bf16_tflops", "fp16_tflops", "host_gb_s", "matmul_share",
                      "attention_share"});
  const std::string kind = section.has("kind") ? section.word("kind") : "gpu";
  if (kind != "gpu" && kind != "cpu") section.reject("kind", R"(it must be "gpu" or "cpu")");

  const std::string model = section.word("model");
  Processor processor{.host_rate = usual_link(LinkKind::pcie).rate, .tuning = gpu_tuning};
  if (kind == "cpu") {
    processor = {.is_cpu = true, .tuning = cpu_tuning()};
  } else if (known_gpu(model) || !section.has("memory_gib")) {
    processor = section.blaming("model", [&] { return find_gpu(model); }).processor;
  }
  if (processor.name.empty()) {
    for (const char* key : {"memory_gib", "memory_gb_s", "fp32_tflops"}) section.require(key);
  }

  processor.name = model;
  section.read("memory_gib", gibibyte, processor.memory);
  section.read("memory_gb_s", giga, processor.memory_rate);
  section.read("fp32_tflops", tera, processor.fp32_rate);
  section.read("bf16_tflops", tera, processor.bf16_rate, {.least = 0});
  section.read("fp16_tflops", tera, processor.fp16_rate, {.least = 0});
  section.read("host_gb_s", giga, processor.host_rate);
  section.read("matmul_share", 1, processor.tuning.matmul_share, {.most = 2});
  section.read("attention_share", 1, processor.tuning.attention_share, {.most = 2});
  return processor;
}

// The slowest link of the kind that any of the node's devices has. By default that is the usual
// link of like cards, and PCIe through the host between unlike ones.
Link inner_link(const std::vector<Processor>& devices, std::optional<LinkKind> kind) {
  if (devices[0].is_cpu) return usual_link(kind.value_or(LinkKind::shared_memory));
  const auto count = static_cast<int>(devices.size());
  const bool are_alike = std::ranges::count(devices, devices[0].name, &Processor::name) == count;

  std::vector<Link> links;
  for (const Processor& device : devices) {
    Gpu gpu = known_gpu(device.name).value_or(Gpu{});
    if (gpu.processor.name.empty() && kind == LinkKind::nvlink) return usual_link(*kind);
    gpu.processor = device;
    const LinkKind usual = are_alike ? gpu.link : LinkKind::pcie_no_p2p;
    links.push_back(link_between(gpu, count, kind.value_or(usual)));
  }
  return std::ranges::min(links, {}, &Link::rate);
}

Machine read_machine(const Section& section) {
  section.allow_only({"count", "devices", "link", "memory_gib", "memory_gb_s", "disk_gib",
                      "disk_gb_s", "price_per_hour"});
  Machine machine{.count = section.count("count", most_devices)};
  for (const Section& device : section.list("devices")) {
    machine.devices.insert(machine.devices.end(), device.count("count", 1024),
                           read_processor(device));
    if (machine.devices.back().is_cpu != machine.devices.front().is_cpu) {
      device.reject("model", "a job cannot mix CPU and GPU ranks; keep one kind");
    }
  }

  if (const std::optional<Section> link = section.table("link")) {
    const LinkKind kind = read_kind(*link, false);
    const auto usual = [&] { return inner_link(machine.devices, kind); };
    machine.link = read_link(*link, link->blaming("kind", usual));
  } else {
    machine.link = inner_link(machine.devices, std::nullopt);
  }

  section.read("memory_gib", gibibyte, machine.memory);
  section.read("memory_gb_s", giga, machine.memory_rate);
  section.read("disk_gib", gibibyte, machine.disk);
  section.read("disk_gb_s", giga, machine.disk_rate);
  if (section.has("price_per_hour")) {
    section.read("price_per_hour", 1, machine.price_per_hour.emplace(), {.least = 0});
  }
  return machine;
}

std::string link_toml(const Link& link) {
  return text(R"({{ kind = "{}", gb_s = {}, latency_us = {:.6g}, share = {} }})",
              name_of(link.kind), link.rate / giga, link.latency / micro, link.share);
}

double in_gibibytes(Bytes bytes) { return static_cast<double>(bytes) / gibibyte; }

std::string processor_toml(const Processor& device, std::int64_t count) {
  std::string toml = text("\n[[nodes.devices]]\nmodel = {}\nkind = \"{}\"\ncount = {}\n",
                          toml_string(device.name), device.is_cpu ? "cpu" : "gpu", count);
  toml += text("memory_gib = {}\nmemory_gb_s = {}\n", in_gibibytes(device.memory),
               device.memory_rate / giga);
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    toml += text("{}_tflops = {}\n", name_of(dtype), device.matmul_rate(dtype) / tera);
  }
  if (device.host_rate > 0) toml += text("host_gb_s = {}\n", device.host_rate / giga);
  return toml + text("matmul_share = {}\nattention_share = {}\n", device.tuning.matmul_share,
                     device.tuning.attention_share);
}

std::string machine_toml(const Machine& machine) {
  std::string toml = text("\n[[nodes]]\ncount = {}\n", machine.count);
  if (machine.link.rate > 0) toml += text("link = {}\n", link_toml(machine.link));
  if (machine.memory > 0) toml += text("memory_gib = {}\n", in_gibibytes(machine.memory));
  toml += text("memory_gb_s = {}\n", machine.memory_rate / giga);
  if (machine.disk > 0) toml += text("disk_gib = {}\n", in_gibibytes(machine.disk));
  toml += text("disk_gb_s = {}\n", machine.disk_rate / giga);
  if (machine.price_per_hour) toml += text("price_per_hour = {}\n", *machine.price_per_hour);

  for (auto first = machine.devices.begin(); first != machine.devices.end();) {
    const auto end = std::find_if(first, machine.devices.end(),
                                  [&](const Processor& device) { return device != *first; });
    toml += processor_toml(*first, end - first);
    first = end;
  }
  return toml;
}

}  // namespace

Cluster read_cluster_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::ifstream file(path, std::ios::binary);
  if (!file || is_directory(path, ignored)) {
    refuse("cannot read the cluster file {}; check its path, or name a cluster such as 8xH100",
           path.string());
  }
  std::ostringstream contents;
  contents << file.rdbuf();
  return parse_cluster_file(contents.view(), path);
}

Cluster parse_cluster_file(std::string_view contents, const std::filesystem::path& path) {
  const Section file = Section::parse(contents, path.string());
  if (file.count("version", 1'000'000) != cluster_file_version) {
    file.reject("version", text("this Plait reads version {}; update Plait", cluster_file_version));
  }
  file.allow_only({"version", "name", "network", "nodes"});

  Cluster cluster{.name = file.has("name") ? file.word("name") : path.stem().string()};
  std::int64_t nodes = 0;
  std::int64_t devices = 0;
  for (const Section& section : file.list("nodes")) {
    const Machine& machine = cluster.machines.emplace_back(read_machine(section));
    nodes += machine.count;
    devices += machine.count * std::ssize(machine.devices);
    if (devices > most_devices) {
      section.reject("count", text("Plait runs on at most {} devices; use fewer", most_devices));
    }
    if (machine.devices[0].is_cpu != cluster.machines[0].devices[0].is_cpu) {
      section.reject("devices", "a job cannot mix CPU and GPU ranks; keep one kind");
    }
  }

  if (const std::optional<Section> network = file.table("network")) {
    cluster.network = read_link(*network, usual_link(read_kind(*network, true)));
  } else if (nodes > 1) {
    refuse(R"({} has {} nodes and no network; add [network] with a kind, such as "ethernet")",
           path.string(), nodes);
  }
  return cluster;
}

std::string to_toml(const Cluster& cluster) {
  std::string toml =
      text("version = {}\nname = {}\n", cluster_file_version, toml_string(cluster.name));
  if (cluster.network.rate > 0) toml += text("network = {}\n", link_toml(cluster.network));
  for (const Machine& machine : cluster.machines) toml += machine_toml(machine);
  return toml;
}

}  // namespace plait
