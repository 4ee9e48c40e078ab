#include <gtest/gtest.h>

#include <map>

#include "plan/catalogue.h"
#include "plan/requests.h"
#include "support/messages.h"

namespace plait {
namespace {

constexpr std::string_view mixed = R"(version = 1
name = "the \"lab\""
network = { kind = "ethernet", gb_s = 3.125 }

[[nodes]]
count = 2
price_per_hour = 4.5
memory_gib = 256
devices = [{ model = "A100-PCIe-80GB", count = 2 }]
link = { kind = "nvlink" }

[[nodes]]
disk_gib = 1000
devices = [{ model = "RTX 4090" }, { model = "Homemade", memory_gib = 12, memory_gb_s = 500, fp32_tflops = 9 }]
)";

std::string refusal_of_name(std::string_view name) {
  return message_of<InputError>([&] { find_cluster(name); });
}

std::string refusal_of_file(std::string_view contents) {
  return message_of<InputError>([&] { parse_cluster_file(contents, "lab.toml"); });
}

TEST(ClusterName, GivesNodesDevicesLinksAndPrice) {
  const Cluster large = find_cluster("4x8xH100@2.5");
  EXPECT_EQ(device_count(large), 32);
  EXPECT_EQ(berths_of(large)[9].node, 1);
  EXPECT_EQ(large.machines[0].link.kind, LinkKind::nvlink);
  EXPECT_EQ(large.machines[0].price_per_hour, 20);
  EXPECT_EQ(large.network.rate, 400 * giga);

  EXPECT_EQ(find_cluster("2xRTX-4090").machines[0].link.kind, LinkKind::pcie_no_p2p);
  EXPECT_EQ(find_cluster("2xRTX-3090+nvlink").machines[0].link.rate, 56.25 * giga);
  EXPECT_EQ(find_cluster("2x8xA100+ethernet").network.kind, LinkKind::ethernet);
  EXPECT_EQ(device_count(find_cluster("4090")), 1);
}

TEST(ClusterName, FindsGpusByTheirUsualSpellings) {
  const std::map<std::string, std::string> names = {
      {"h100", "H100-SXM-80GB"},
      {"A100-40GB", "A100-SXM-40GB"},
      {"rtx4090", "RTX-4090"},
      {"NVIDIA L40S", "L40S"},
      {"titan", "TITAN-RTX"},
      {"V100", "V100-SXM-32GB"},
      {"H100 PCIe", "H100-PCIe-80GB"},
      {"NVIDIA H100 80GB HBM3", "H100-SXM-80GB"},
      {"NVIDIA A100-SXM4-40GB", "A100-SXM-40GB"},
      {"NVIDIA A100 80GB PCIe", "A100-PCIe-80GB"},
      {"NVIDIA GeForce RTX 4090", "RTX-4090"},
      {"Tesla V100-SXM2-16GB", "V100-SXM-16GB"},
      {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"}};
  for (const auto& [given, name] : names) EXPECT_EQ(find_gpu(given).processor.name, name);
  for (const std::string& name : gpu_names()) EXPECT_EQ(find_gpu(name).processor.name, name);
  for (const char* vague : {"", "RTX", "80GB", "A100-24GB"})
    EXPECT_FALSE(known_gpu(vague)) << vague;
}

TEST(ClusterName, RefusalsNameTheCause) {
  EXPECT_TRUE(mentions(refusal_of_name("8xH900"), "--cluster 8xH900: the catalogue has no GPU"));
  EXPECT_TRUE(mentions(refusal_of_name("0xH100"), "0 is not a count"));
  EXPECT_TRUE(mentions(refusal_of_name("99999999999xH100"), "is not a count"));
  EXPECT_TRUE(mentions(refusal_of_name("9000x8xH100"), "72000 devices are more"));
  EXPECT_TRUE(mentions(refusal_of_name("2x4090+nvlink"), "has no NVLink"));
  EXPECT_TRUE(mentions(refusal_of_name("4x3090+nvlink"), "joins only two"));
  EXPECT_TRUE(mentions(refusal_of_name("2xH100+wifi"), "not a kind of link"));
  EXPECT_TRUE(mentions(refusal_of_name("2xH100@cheap"), "not a price"));
  EXPECT_TRUE(mentions(refusal_of_name("absent.toml"), "cannot read the cluster file absent.toml"));
}

TEST(ClusterFile, FillsInFromTheCatalogue) {
  const Cluster cluster = parse_cluster_file(mixed, "lab.toml");
  EXPECT_EQ(device_count(cluster), 6);
  EXPECT_EQ(cluster.network.rate, 3.125 * giga);
  EXPECT_EQ(cluster.machines[0].link.rate, 300 * giga);
  EXPECT_EQ(cluster.machines[0].memory, 256 * gibibyte);
  EXPECT_EQ(cluster.machines[1].link.kind, LinkKind::pcie_no_p2p);
  EXPECT_EQ(cluster.machines[1].devices[0].memory, 24 * gibibyte);
  EXPECT_EQ(cluster.machines[1].devices[1].fp32_rate, 9 * tera);
  EXPECT_EQ(default_precision(cluster), DType::fp32);
}

TEST(ClusterFile, ReadsWhatItWrites) {
  for (const Cluster& cluster :
       {parse_cluster_file(mixed, "lab.toml"), cpu_cluster(2), find_cluster("4x8xH100@2")}) {
    const Cluster again = parse_cluster_file(to_toml(cluster), "other.toml");
    EXPECT_EQ(to_toml(again), to_toml(cluster));
    EXPECT_EQ(again.name, cluster.name);
    EXPECT_EQ(again.machines.back().devices, cluster.machines.back().devices);
  }
}

TEST(ClusterFile, RefusalsNameTheLineAndTheCause) {
  const std::string node = "[[nodes]]\ndevices = [{ model = \"H100\" }]\n";
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "nodes: it is missing"},
      {"version = 2\nfuture = 1", "line 1: version: this Plait reads version 1"},
      {"[[nodes]\n", "line 1: this is not valid TOML"},
      {"\xFF\xFE", "UTF-16"},
      {"name = \"\"", "line 1: name: it is empty"},
      {"nodes = []", "line 1: nodes: it must be a list of one table or more"},
      {node + "memory = 5", "line 3: memory: there is no such key here"},
      {node + "memory_gib = \"80GB\"", "line 3: memory_gib: it must be a number above 0"},
      {node + "disk_gb_s = 0", "line 3: disk_gb_s"},
      {node + "disk_gb_s = nan", "line 3: disk_gb_s"},
      {node + "price_per_hour = true", "line 3: price_per_hour"},
      {node + "count = 1.5", "line 3: count: it must be a whole number"},
      {node + "count = 2", "2 nodes and no network"},
      {node + "link = \"nvlink\"", "line 3: link: it must be a table"},
      {node + "link = { kind = \"wan\" }", "line 3: kind: this joins nodes"},
      {"[[nodes]]\n[[nodes.devices]]\nmodel = \"H900\"", "line 3: model: the catalogue has no"},
      {"[[nodes]]\n[[nodes.devices]]\nmodel = \"X\"\nmemory_gib = 1", "line 2: memory_gb_s: it is"},
      {to_toml(cpu_cluster(1)) + node, "cannot mix CPU and GPU"},
  };
  for (const auto& [contents, cause] : faults) {
    EXPECT_TRUE(refusal_of_file(contents).starts_with("lab.toml")) << contents;
    EXPECT_TRUE(mentions(refusal_of_file(contents), cause));
  }
}

}  // namespace
}  // namespace plait
