#include "train/doctor/doctor.h"

#include <algorithm>
#include <iostream>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "kernels/gpu_links.h"
#include "plan/cluster_file.h"
#include "runtime/link_check.h"
#include "train/disk.h"
#include "train/doctor/host.h"
#include "train/doctor/kernel_check.h"
#include "train/doctor/rates.h"
#include "train/placement.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr int passes = 3;

std::string describe_gpu_links(int index) {
  const GpuLinks links = gpu_links(index);
  std::vector<std::string> peers;
  peers.reserve(links.peers.size());
  for (const int peer : links.peers) peers.push_back(std::to_string(peer));
  return text("; peer-to-peer with {}; {}GPUDirect RDMA",
              peers.empty() ? "no GPU" : "GPU " + join(peers, ", "), links.has_rdma ? "" : "no ");
}

// One rank's part. All ranks measure at once, so each sees what it would get in a job.
class Examination {
 public:
  Examination(const Job& job, bool quick, Device& device, Transport& transport)
      : job_(job),
        quick_(quick),
        device_(device),
        transport_(transport),
        cluster_(nominal_cluster(job)),
        ranks_on_host_(static_cast<int>(cluster_.machines[0].devices.size())) {}

  void run() {
    if (!quick_) check_devices();
    check_links(device_, transport_, quick_ ? 1 : transport_.size(), link_deadline(job_));
    if (transport_.size() > 1) say("links", "a pattern passed from each rank to every other");

    require_like_hosts();
    bool is_disturbed = lacks_cores();
    measure_devices();
    measure_links();
    is_disturbed |= lacks_cores();
    if (is_disturbed)
      say("load", "other programs kept the cores busy, so a later run measures again");
    if (transport_.rank() == 0 && (!quick_ || job_.offload_dir)) {
      const Path folder = nearest_existing(job_.offload_dir.value_or("."));
      machine().disk_rate = measure_disk(folder);
      say("disk", text("{:.2f} GB/s in {}", machine().disk_rate / giga, folder.string()));
    }

    // Under an outside launcher each rank will plan for itself, from its own host's cache.
    const std::string toml = transport_.share(to_toml(cluster_)).front();
    const Path file = description_file(job_);
    if (transport_.rank() == 0 || is_under_outside_launcher())
      save_description(file, toml, is_disturbed);
    say("saved", file.string());
  }

 private:
  Machine& machine() { return cluster_.machines[0]; }
  Processor& processor(int rank) { return machine().devices[rank % ranks_on_host_]; }

  std::vector<DType> precisions() {
    std::vector dtypes = {DType::fp32, DType::bf16, DType::fp16};
    std::erase_if(
        dtypes, [&](DType dtype) { return processor(transport_.rank()).matmul_rate(dtype) == 0; });
    return dtypes;
  }

  void say(std::string_view topic, const std::string& words) const {
    if (!quick_ && transport_.rank() == 0)
      std::cout << text("{:9}{}\n", topic, words) << std::flush;
  }

  void say_for_each_rank(std::string_view topic, const std::string& own) {
    int rank = 0;
    for (const std::string& words : transport_.share(own))
      say(topic, text("rank {}: {}", rank++, words));
  }

  // Each rank describes all hosts by its own.
  void require_like_hosts() {
    const std::vector<std::string> counts = transport_.share(std::to_string(ranks_on_host_));
    const auto other = std::ranges::adjacent_find(counts, std::not_equal_to());
    if (other == counts.end()) return;
    refuse(
        "the doctor measures only like hosts, and these have {} and {} ranks; give `plait train` a "
        "--cluster file that describes them",
        other[0], other[1]);
  }

  void check_devices() {
    std::string line = processor(transport_.rank()).name;
    if (device_.kind() == DeviceKind::cuda) line += describe_gpu_links(device_.index());
    say_for_each_rank("device", line);

    std::vector<std::string> differences;
    for (const DType dtype : precisions()) {
      differences.push_back(text("{:.0e} in {}", check_kernels(device_, dtype), name_of(dtype)));
    }
    say_for_each_rank("kernels", "agree with the reference, to " + join(differences, ", "));
  }

  // By rank.
  std::vector<double> on_all_ranks(const std::function<double()>& measure) {
    transport_.share({});
    std::vector<double> rates;
    for (const std::string& rate : transport_.share(text("{}", measure())))
      rates.push_back(std::stod(rate));
    return rates;
  }

  // Whether the ranks get much less of the cores than they would with the host to themselves.
  bool lacks_cores() {
    const double due = std::min(1.0, 1.0 * usable_cores() / ranks_on_host_);
    const std::vector<double> shares = on_all_ranks([&] { return measure_core_share() / due; });
    return std::reduce(shares.begin(), shares.end()) < 0.75 * static_cast<double>(shares.size());
  }

  // Devices of one model get their mean, or the planner would take noise for a difference.
  void record(double Processor::* field, bool is_repeat, const std::function<double()>& measure) {
    const std::vector<double> rates = on_all_ranks(measure);
    for (Processor& device : machine().devices) {
      std::vector<double> like;
      for (int rank = 0; rank < transport_.size(); ++rank) {
        if (processor(rank).name == device.name) like.push_back(rates[rank]);
      }
      const double mean = std::reduce(like.begin(), like.end()) / static_cast<double>(like.size());
      device.*field = is_repeat ? std::max(device.*field, mean) : mean;
    }
  }

  void measure_rates(bool is_repeat) {
    const std::vector<DType> dtypes = precisions();
    for (const auto& [dtype, field] : {std::pair(DType::fp32, &Processor::fp32_rate),
                                       std::pair(DType::bf16, &Processor::bf16_rate),
                                       std::pair(DType::fp16, &Processor::fp16_rate)}) {
      record(field, is_repeat, [&] {
        return std::ranges::count(dtypes, dtype) > 0 ? measure_matmul(device_, dtype) : 0;
      });
    }
    record(&Processor::memory_rate, is_repeat, [&] { return measure_memory(device_); });
    if (device_.kind() == DeviceKind::cuda) {
      record(&Processor::host_rate, is_repeat, [&] { return measure_host_link(device_); });
    }
  }

  // A process's first moments are slow, and so are some later ones, so the best pass counts.
  void measure_devices() {
    for (int pass = 0; pass < passes; ++pass) measure_rates(pass > 0);
    if (device_.kind() == DeviceKind::cuda) {
      // A datasheet's rate is one that no kernel reaches. These are what kernels did reach.
      for (Processor& gpu : machine().devices) {
        gpu.tuning.attention_share /= std::exchange(gpu.tuning.matmul_share, 1);
      }
    }

    const Processor& own = processor(transport_.rank());
    say_for_each_rank(
        "rates",
        text("matmul {:.0f}, {:.0f} and {:.0f} GFLOP/s in fp32, bf16 and fp16; memory {:.1f} GB/s",
             own.fp32_rate / giga, own.bf16_rate / giga, own.fp16_rate / giga,
             own.memory_rate / giga));
  }

  // Among `count` ranks that are `stride` apart, from rank 0 on.
  void measure_among(Link& link, int count, int stride, std::string_view where) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = i * stride;
    if (count > 1 && std::ranges::count(ranks, transport_.rank()) > 0) {
      link = measure_link(device_, transport_, ranks, link.kind);
      say("links",
          text("{:.2f} GB/s and {:.0f} µs a hop {}", link.rate / giga, link.latency * 1e6, where));
    }
    transport_.share({});
  }

  void measure_links() {
    measure_among(machine().link, ranks_on_host_, 1, "within a host");
    measure_among(cluster_.network, machine().count, ranks_on_host_, "between hosts");
  }

  const Job& job_;
  bool quick_;
  Device& device_;
  Transport& transport_;
  Cluster cluster_;
  int ranks_on_host_;
};

}  // namespace

int doctor(Job job, bool quick) {
  // Two ranks, so that there is a link to check.
  const bool is_on_cpu = job.device.value_or(default_device()) == DeviceKind::cpu;
  if (is_on_cpu && !job.devices && !launched_rank()) job.devices = 2;
  resolve_devices(job);

  return launch(launch_options(job, doctor_arguments(job, quick)),
                [&](Device& device, Transport& transport) {
                  Examination(job, quick, device, transport).run();
                });
}

}  // namespace plait
