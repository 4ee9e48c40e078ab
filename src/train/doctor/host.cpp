#include "train/doctor/host.h"

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "base/process.h"
#include "base/random.h"
#include "kernels/gpu_links.h"
#include "plan/catalogue.h"
#include "plan/cluster_file.h"
#include "train/data/cache.h"
#include "train/disk.h"
#include "train/placement.h"
#include "train/settings.h"

namespace plait {
namespace {

constexpr std::string_view disturbed_note = "# Measured while other programs kept the cores busy.";
constexpr std::chrono::minutes disturbed_life{10};

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos)
      return line.substr(line.find(": ") + 2);
  }
  return "CPU";
}

// Or less, if the container has a limit.
Bytes host_memory() {
  const Bytes memory = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  Bytes limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(memory, limit) : memory;
}

Machine cpu_machine(const Job& job, int ranks) {
  const auto threads = static_cast<double>(*job.threads);
  const Processor cores{
      .name = cpu_name(),
      .is_cpu = true,
      .memory = host_memory() / (job.transport == TransportKind::threads ? 1 : ranks),
      .memory_rate = 10 * giga,
      .fp32_rate = threads * 80 * giga,
      .bf16_rate = threads * 70 * giga,
      .fp16_rate = threads * 70 * giga,
      .tuning = cpu_tuning()};
  return {.devices = std::vector(ranks, cores), .link = usual_link(LinkKind::shared_memory)};
}

// A card that the catalogue lacks passes for an A100 until it is measured.
Machine gpu_machine(int ranks) {
  Machine machine;
  Gpu gpu;
  for (int rank = 0; rank < ranks; ++rank) {
    const GpuFacts facts = gpu_facts(rank % cuda_device_count());
    gpu = known_gpu(facts.name).value_or(Gpu{.processor = find_gpu("A100").processor});
    gpu.processor.name = facts.name;
    gpu.processor.memory = facts.memory;
    if (!facts.has_bf16) gpu.processor.bf16_rate = 0;
    machine.devices.push_back(gpu.processor);
  }
  const bool lacks_peers = cuda_device_count() > 1 && gpu_links(0).peers.empty();
  machine.link = link_between(gpu, ranks, lacks_peers ? LinkKind::pcie_no_p2p : gpu.link);
  return machine;
}

// In a process of its own, so that its memory and its GPU contexts are not this job's.
bool run_quick_doctor(const Job& job) {
  std::vector<std::string> words = doctor_arguments(job, true);
  words.insert(words.begin(), "plait");
  const std::vector<char*> pointers = null_terminated(words);

  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, pointers.data(), environ) != 0)
    return false;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

bool has_expired(const Path& file) {
  std::string first_line;
  std::getline(std::ifstream(file), first_line);
  std::error_code missing;
  const auto saved = std::filesystem::last_write_time(file, missing);
  return first_line == disturbed_note && !missing &&
         std::chrono::file_clock::now() - saved > disturbed_life;
}

std::optional<Cluster> cached_description(const Path& file, const Cluster& nominal) {
  try {
    Cluster cluster = read_cluster_file(file);
    return device_count(cluster) == device_count(nominal) ? std::optional(cluster) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // it is missing or damaged, and can be made again
  }
}

std::optional<Path> folder_on_disk(const Job& job) {
  if (!job.offload_dir && job.offload != OffloadTo::nvme) return std::nullopt;
  return job.offload_dir.value_or(job.out);
}

}  // namespace

bool is_under_outside_launcher() {
  const std::optional<LaunchedRank> launched = launched_rank();
  return launched && launched->launcher != Launcher::plait;
}

Cluster nominal_cluster(const Job& job) {
  const int ranks = ranks_on_host(job);
  Machine machine = job.device == DeviceKind::cuda ? gpu_machine(ranks) : cpu_machine(job, ranks);
  machine.count = static_cast<int>(divide_up(*job.devices, ranks));
  machine.memory = host_memory();
  if (machine.count == 1) return {.name = "this machine", .machines = {machine}};

  const LinkKind network =
      std::filesystem::exists("/dev/infiniband") ? LinkKind::infiniband : LinkKind::ethernet;
  Cluster cluster{.name = "these machines", .machines = {machine}, .network = usual_link(network)};

  // The last host may have fewer ranks.
  if (const std::int64_t rest = *job.devices % ranks; rest > 0) {
    --cluster.machines[0].count;
    machine.count = 1;
    machine.devices.resize(rest);
    cluster.machines.push_back(machine);
  }
  return cluster;
}

Cluster local_cluster(const Job& job) {
  Cluster nominal = nominal_cluster(job);
  const Path file = description_file(job);
  if (launched_rank()) return cached_description(file, nominal).value_or(nominal);

  std::optional<Cluster> measured;
  if (!has_expired(file)) measured = cached_description(file, nominal);
  if (!measured && run_quick_doctor(job)) measured = cached_description(file, nominal);
  if (!measured) warn("cannot measure this machine, so the plan assumes typical rates");
  return measured.value_or(nominal);
}

Path description_file(const Job& job) {
  std::string key = to_toml(nominal_cluster(job)) + describe_kernels();
  key += text("{} {}", static_cast<int>(*job.transport), usable_cores());
  if (is_under_outside_launcher()) {
    key += " under a launcher";  // so only a doctor that all these ranks took part in writes it
  } else if (const std::optional<Path> folder = folder_on_disk(job)) {
    struct stat facts = {};
    ::stat(nearest_existing(*folder).c_str(), &facts);
    key += text(" with the disk {}", facts.st_dev);
  }
  return cache_root() / "machines" / text("{:016x}.toml", hash_text(key));
}

// Several runs may measure at once, so each writes under a name of its own.
void save_description(const Path& file, const std::string& toml, bool is_disturbed) {
  make_folder(file.parent_path());
  const Path draft = hidden_beside(file, std::to_string(getpid()));
  write_text(draft, is_disturbed ? text("{}\n{}", disturbed_note, toml) : toml);
  move_into_place(draft, file);
}

std::vector<std::string> doctor_arguments(const Job& job, bool quick) {
  std::vector<std::string> words = {"doctor", "--quick"};
  if (!quick) words.pop_back();
  for (const char* name : {"device", "devices", "threads", "transport", "timeout"}) {
    for (const std::string& value : find_setting(name, "setting", "").print(job)) {
      words.push_back(text("--{}={}", name, value));
    }
  }
  if (const auto folder = folder_on_disk(job)) words.push_back("--offload-dir=" + folder->string());
  return words;
}

}  // namespace plait
