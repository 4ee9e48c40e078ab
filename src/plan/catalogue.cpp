// The datasheet figures are as collected by stas00/ml-engineering, cli99/llm-analysis,
// IST-DASLab/llmq and lamonoai/gpumap. docs/planning.md says which are unchecked.
#include "plan/catalogue.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace plait {
namespace {

// The shares of the datasheet's matmul rate that one design of chip and its power limit allow.
struct Chip {
  double matmul = 0;
  double attention = 0;
};

// Fitted by bench/fit_runs.py.
constexpr Chip a100{.matmul = 0.794, .attention = 0.614};
constexpr Chip h100{.matmul = 0.695, .attention = 0.335};
constexpr Chip h100_500w{.matmul = 0.617, .attention = 0.297};
constexpr Chip geforce{.matmul = 1.03, .attention = 0.508};  // they clock above their datasheets
constexpr Chip l40s{.matmul = 0.618, .attention = 0.482};
constexpr Chip pro_6000{.matmul = 0.807, .attention = 0.492};
constexpr Chip turing{.matmul = 0.777, .attention = 0.3};  // no run has fused attention

struct GpuRow {
  std::string_view name;
  int gibibytes;
  double memory_gb_s;
  double fp32_tflops, bf16_tflops, fp16_tflops;
  double pcie_gb_s, nvlink_gb_s;
  LinkKind link;
  Chip chip;
};

using enum LinkKind;

// Within a model, the most usual variant comes first.
constexpr auto gpu_rows = std::to_array<GpuRow>({
    {"V100-SXM-32GB", 32, 900, 15.7, 0, 125, 15.75, 150, nvlink, turing},
    {"V100-SXM-16GB", 16, 900, 15.7, 0, 125, 15.75, 150, nvlink, turing},
    {"V100-PCIe-32GB", 32, 900, 14, 0, 112, 15.75, 0, pcie, turing},
    {"TITAN-RTX", 24, 672, 16.3, 0, 130, 15.75, 50, pcie_no_p2p, turing},
    {"RTX-3090", 24, 936, 35.6, 71, 71, 31, 56.25, pcie_no_p2p, geforce},
    {"RTX-4090", 24, 1008, 82.6, 165.2, 165.2, 31, 0, pcie_no_p2p, geforce},
    {"RTX-5090", 32, 1792, 104.8, 209.5, 209.5, 63, 0, pcie_no_p2p, geforce},
    {"RTX-A6000", 48, 768, 38.7, 154.8, 154.8, 31, 56.25, pcie, pro_6000},
    {"L40S", 48, 864, 91.6, 362, 362, 31, 0, pcie, l40s},
    {"RTX-PRO-6000", 96, 1792, 126, 503.8, 503.8, 63, 0, pcie, pro_6000},
    {"A100-SXM-80GB", 80, 2039, 19.5, 312, 312, 31, 300, nvlink, a100},
    {"A100-SXM-40GB", 40, 1555, 19.5, 312, 312, 31, 300, nvlink, a100},
    {"A100-PCIe-80GB", 80, 1935, 19.5, 312, 312, 31, 300, pcie, a100},
    {"A100-PCIe-40GB", 40, 1555, 19.5, 312, 312, 31, 300, pcie, a100},
    {"H100-SXM-80GB", 80, 3350, 67, 989, 989, 63, 450, nvlink, h100},
    {"H100-PCIe-80GB", 80, 2000, 51, 756, 756, 63, 300, pcie, h100_500w},
    {"H100-96GB-HBM2e-500W", 96, 2400, 67, 989, 989, 63, 450, nvlink, h100_500w},
    {"H200-SXM", 141, 4800, 67, 989, 989, 63, 450, nvlink, h100},
    {"B200-SXM", 180, 8000, 80, 2250, 2250, 63, 900, nvlink, h100},
});

struct LinkRow {
  std::string_view name;
  Link link;
};

// In the order of LinkKind. The shares of NVLink, PCIe and InfiniBand are fitted.
constexpr auto link_rows = std::to_array<LinkRow>({
    {"shared-memory", {shared_memory, 4 * giga, 10e-6, 1}},
    {"nvlink", {nvlink, 300 * giga, 2e-6, 0.8}},
    {"pcie", {pcie, 31 * giga, 5e-6, 0.606}},
    {"pcie-no-p2p", {pcie_no_p2p, 31 * giga, 10e-6, 0.221}},
    {"infiniband", {infiniband, 25 * giga, 5.24e-6, 0.835}},
    {"ethernet", {ethernet, 1.25 * giga, 50e-6, 0.8}},
    {"wan", {wan, 0.125 * giga, 20e-3, 0.8}},
});

std::vector<std::string> parts_of(std::string_view name) {
  std::vector<std::string> parts(1);
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) {
      parts.back() += static_cast<char>(std::tolower(letter));
    } else {
      parts.emplace_back();
    }
  }

  // Drivers report such names as "NVIDIA H100 80GB HBM3" and "Tesla V100-SXM2-32GB".
  constexpr std::array idle = {"",      "nvidia",    "geforce", "tesla",       "hbm3",
                               "hbm3e", "blackwell", "server",  "workstation", "edition"};
  std::erase_if(parts, [&](const std::string& part) { return std::ranges::count(idle, part) > 0; });
  for (std::string& part : parts) {
    if (part.starts_with("sxm")) part = "sxm";
  }
  return parts;
}

bool names(std::string_view name, const GpuRow& row) {
  const std::vector<std::string> given = parts_of(name);
  const std::vector<std::string> own = parts_of(row.name);
  if (join(given, "") == join(own, "")) return true;

  const std::string& model = own[0] == "rtx" ? own[1] : own[0];
  const auto is_own = [&](const std::string& part) { return std::ranges::count(own, part) > 0; };
  return std::ranges::count(given, model) > 0 && std::ranges::all_of(given, is_own);
}

Gpu gpu_of(const GpuRow& row) {
  Tuning tuning = gpu_tuning;
  tuning.matmul_share = row.chip.matmul;
  tuning.attention_share = row.chip.attention;
  return {.processor = {.name = std::string(row.name),
                        .memory = row.gibibytes * gibibyte,
                        .memory_rate = row.memory_gb_s * giga,
                        .fp32_rate = row.fp32_tflops * tera,
                        .bf16_rate = row.bf16_tflops * tera,
                        .fp16_rate = row.fp16_tflops * tera,
                        .host_rate = row.pcie_gb_s * giga,
                        .tuning = tuning},
          .link = row.link,
          .nvlink_rate = row.nvlink_gb_s * giga};
}

}  // namespace

std::vector<std::string> gpu_names() {
  std::vector<std::string> all;
  all.reserve(gpu_rows.size());
  for (const GpuRow& row : gpu_rows) all.emplace_back(row.name);
  return all;
}

std::optional<Gpu> known_gpu(std::string_view name) {
  for (const GpuRow& row : gpu_rows) {
    if (names(name, row)) return gpu_of(row);
  }
  return std::nullopt;
}

Gpu find_gpu(std::string_view name) {
  if (const std::optional<Gpu> gpu = known_gpu(name)) return *gpu;
  refuse("the catalogue has no GPU '{}'; give its figures in a cluster file, or use one of {}",
         name, join(gpu_names(), ", "));
}

std::string_view name_of(LinkKind kind) {
  return link_rows.at(static_cast<std::size_t>(kind)).name;
}

LinkKind find_link_kind(std::string_view name) {
  std::vector<std::string> all;
  for (const LinkRow& row : link_rows) {
    if (parts_of(row.name) == parts_of(name)) return row.link.kind;
    all.emplace_back(row.name);
  }
  refuse("'{}' is not a kind of link; use one of {}", name, join(all, ", "));
}

Link usual_link(LinkKind kind) { return link_rows.at(static_cast<std::size_t>(kind)).link; }

Link link_between(const Gpu& gpu, int count, LinkKind kind) {
  const std::string& name = gpu.processor.name;
  if (kind == shared_memory) refuse("shared-memory joins CPU ranks; use pcie or nvlink for GPUs");
  if (kind == nvlink && gpu.nvlink_rate == 0) refuse("the {} has no NVLink; use pcie", name);
  if (kind == nvlink && gpu.link != nvlink && count > 2) {
    refuse("an NVLink bridge joins only two {} cards, not {}; use pcie", name, count);
  }

  Link link = usual_link(kind);
  link.rate = kind == nvlink ? gpu.nvlink_rate : gpu.processor.host_rate;
  return link;
}

Link usual_network(const Gpu& gpu, int gpus_per_node) {
  if (gpu.link != nvlink) return usual_link(ethernet);

  // Ports have kept pace with PCIe: 100 Gbit/s beside version 3, 200 beside 4 and 400 beside 5.
  Link network = usual_link(infiniband);
  const double pcie_3_multiple = std::round(gpu.processor.host_rate / (15.75 * giga));
  network.rate = 12.5 * giga * pcie_3_multiple * gpus_per_node;
  return network;
}

}  // namespace plait
