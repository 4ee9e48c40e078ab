#include "train/launch.h"

#include <fcntl.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/process.h"
#include "comm/mpi.h"
#include "comm/nccl.h"
#include "train/launch_environment.h"
#include "train/launch_gpus.h"
#include "train/launch_messenger.h"
#include "train/launch_signals.h"
#include "train/launch_supervisor.h"

namespace plait {
namespace {

#ifdef PLAIT_WITH_MPI
constexpr bool has_mpi = true;
constexpr const char* mpirun = PLAIT_MPIRUN;
#else
constexpr bool has_mpi = false;
constexpr const char* mpirun = "";
#endif

#ifdef PLAIT_WITH_CUDA
constexpr bool has_nccl = true;
#else
constexpr bool has_nccl = false;
#endif

void check_options(const LaunchOptions& options) {
  if (options.ranks < 1) refuse("--devices is {}; use 1 or more", options.ranks);
  if (std::isnan(options.timeout) || options.timeout <= 0 || options.timeout > 1e6) {
    refuse("--timeout is {}; use a number of seconds above 0, up to 1000000", options.timeout);
  }

  if (options.transport == TransportKind::mpi) {
    if (options.device != DeviceKind::cpu) {
      refuse("--transport mpi moves only host memory; use --transport nccl with --device cuda");
    }
    if (!has_mpi) refuse("this build has no MPI; use --transport threads, or build with Open MPI");
  }
  if (options.transport == TransportKind::nccl) {
    if (options.device != DeviceKind::cuda) {
      refuse("--transport nccl needs --device cuda; on CPUs use --transport mpi or threads");
    }
    if (!has_nccl)
      refuse("this build has no NCCL; use --device cpu, or build with -DPLAIT_CUDA=ON");
  }
}

void check_place(const LaunchOptions& options, const LaunchedRank& place) {
  if (place.launcher == Launcher::torchrun && options.device == DeviceKind::cpu) {
    refuse(
        "CPU ranks talk through MPI, which torchrun does not set up; use mpirun, or --devices {} "
        "without a launcher",
        place.ranks);
  }
  if (options.ranks != place.ranks) {
    refuse("--devices is {}, but the launcher started {} ranks; leave it out", options.ranks,
           place.ranks);
  }
  if (options.transport == TransportKind::threads && place.ranks > 1) {
    refuse(
        "--transport threads keeps all ranks in one process, but the launcher started {}; leave "
        "out one or the other",
        place.ranks);
  }
}

Timeout timeout_of(const LaunchOptions& options) {
  // A lone rank of a short job may well be idle, as when its output goes to a pager.
  if (options.ranks == 1 && !options.stops_gracefully) return {.seconds = options.timeout};
  return job_timeout(options.timeout);
}

// Left to themselves, both libraries listen on the network even if all ranks share a host.
void stay_off_the_network() {
  setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/0);
  setenv("OMPI_MCA_pml", "ob1", /*replace=*/0);
  setenv("OMPI_MCA_btl", "self,sm", /*replace=*/0);
}

void run_on(Device& device, std::unique_ptr<Transport> opened, int ranks, const RankMain& main) {
  // A local, unlike a parameter, is surely destroyed while an exception is still on its way.
  const std::unique_ptr<Transport> transport = std::move(opened);
  if (transport->size() != ranks) {
    refuse("MPI sees {} of the launcher's {} ranks; use {}, or srun --mpi=pmix", transport->size(),
           ranks, mpirun);
  }
  main(device, *transport);
  transport->share("");  // a rank that is done goes on sending pulses until all are
}

void run_nccl_rank(const LaunchOptions& options, const LaunchedRank& place,
                   const StoreAddress& store, const RankMain& main) {
  const auto device =
      open_device({.kind = DeviceKind::cuda, .index = take_gpu(place), .threads = options.threads});
  if constexpr (has_nccl) {
    run_on(*device,
           open_nccl_transport(*device, place.rank, place.ranks, store, timeout_of(options),
                               /*groups_by_host=*/true),
           place.ranks, main);
  }
}

void run_in_this_process(const LaunchOptions& options, const RankMain& main) {
  run_on_threads(options.ranks, {.kind = options.device, .threads = options.threads}, main,
                 timeout_of(options));
}

void run_launched_rank(const LaunchOptions& options, const LaunchedRank& place,
                       const RankMain& main) {
  check_options(options);
  check_place(options, place);
  if (place.ranks_on_host == place.ranks) stay_off_the_network();

  if (options.transport == TransportKind::nccl) {
    const StoreAddress store = store_address(place);
    const StoreServer server = serves_store(place) ? serve_store(store) : StoreServer();
    run_nccl_rank(options, place, store, main);
  } else if (options.transport == TransportKind::threads) {
    run_in_this_process(options, main);
  } else if constexpr (has_mpi) {
    const auto device = open_device({.threads = options.threads});
    run_on(*device, open_mpi_transport(*device, timeout_of(options)), place.ranks, main);
  }
}

int join_job(const LaunchOptions& options, const LaunchedRank& place, const RankMain& main) {
  Messenger messenger(place, options.timeout);
  try {
    run_launched_rank(options, place, [&](Device& device, Transport& transport) {
      messenger.renumber(transport.rank());
      main(device, transport);
    });
  } catch (const InputError& error) {
    messenger.end_job({.status = 2, .cause = error.what()});
  } catch (const std::exception& error) {
    messenger.end_job(error);
  }
  messenger.report_success();
  return 0;
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

Command rank_command(std::vector<std::string> words, const LaunchOptions& options) {
  // mpirun resets its ranks' signals, so a shell shields each until it listens for them.
  if (options.stops_gracefully && !words.empty()) {
    words.insert(words.end(), {"/bin/sh", "-c", R"(trap "" TERM USR1 INT; exec "$0" "$@")"});
  }
  words.push_back(this_program());
  words.insert(words.end(), options.arguments.begin(), options.arguments.end());
  return {.words = std::move(words), .stops_gracefully = options.stops_gracefully};
}

Outcome start_mpi_ranks(const LaunchOptions& options) {
  // The library goes by its descriptor, because LD_PRELOAD cannot hold a path with a space.
  const std::string library = this_program().replace_filename("libplait_loopback.so");
  const Descriptor loopback(open(library.c_str(), O_RDONLY | O_CLOEXEC),
                            text("open {}, which belongs beside the program", library));
  const std::string preloaded = environment_variable("LD_PRELOAD").value_or("");

  // clang-format off
  Command command = rank_command({
      mpirun, "--allow-run-as-root",
      "-n", text("{}", options.ranks),
      "--host", text("localhost:{}", options.ranks), "--oversubscribe",
      "--bind-to", "none",                               // or a rank's threads would share one core
      "--mca", "pml", "ob1", "--mca", "btl", "self,sm",  // shared memory, and no network
      "-x", "LD_PRELOAD=" + preloaded}, options);
  // clang-format on
  command.environment["LD_PRELOAD"] = text("/proc/{}/fd/{}", getpid(), loopback.get());
  command.end_signal = SIGHUP;  // which mpirun takes as it does SIGTERM, and is never blocked
  return supervise({command}, options.timeout);
}

// The ranks find their places in the variables that torchrun would set.
Outcome start_nccl_ranks(const LaunchOptions& options, const StoreAddress& store) {
  std::vector<Command> commands(options.ranks, rank_command({}, options));
  for (int rank = 0; rank < options.ranks; ++rank) {
    commands[rank].environment = {{"RANK", text("{}", rank)},
                                  {"LOCAL_RANK", text("{}", rank)},
                                  {"WORLD_SIZE", text("{}", options.ranks)},
                                  {"LOCAL_WORLD_SIZE", text("{}", options.ranks)},
                                  {"MASTER_ADDR", store.host},
                                  {"MASTER_PORT", text("{}", store.port)}};
  }
  return supervise(commands, options.timeout);
}

int start_nccl_job(const LaunchOptions& options, const RankMain& main) {
  check_gpus(options.ranks);
  stay_off_the_network();
  const StoreServer server = serve_store({});
  if (options.ranks > 1) return announce(start_nccl_ranks(options, server.address));

  run_nccl_rank(options, {}, server.address, main);
  return 0;
}

}  // namespace

TransportKind default_transport(DeviceKind device) {
  if (device == DeviceKind::cuda) return TransportKind::nccl;
  return has_mpi ? TransportKind::mpi : TransportKind::threads;
}

void check_launch(const LaunchOptions& options) {
  check_options(options);
  if (const std::optional<LaunchedRank> place = launched_rank()) {
    check_place(options, *place);
  } else if (options.device == DeviceKind::cuda) {
    check_gpus(options.transport == TransportKind::nccl ? options.ranks : 1);
  }
}

int launch(const LaunchOptions& options, const RankMain& main) {
  std::optional<StopListener> listener;
  if (options.stops_gracefully) listener.emplace();

  if (const std::optional<LaunchedRank> place = launched_rank()) {
    return join_job(options, *place, main);
  }

  check_options(options);
  if (options.transport == TransportKind::nccl) return start_nccl_job(options, main);
  if (options.transport == TransportKind::mpi && options.ranks > 1) {
    return announce(start_mpi_ranks(options));
  }
  run_in_this_process(options, main);
  return 0;
}

}  // namespace plait
