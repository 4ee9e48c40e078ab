// Starts a job's ranks, or joins them if an outside launcher has started this process as one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "comm/threads.h"

namespace plait {

enum class TransportKind : std::uint8_t { threads, mpi, nccl };

struct LaunchOptions {
  DeviceKind device = DeviceKind::cpu;
  TransportKind transport = TransportKind::mpi;
  int ranks = 1;
  int threads = 1;  // for each rank

  // Seconds after which a rank that is stopped or stalled ends the job. A busy one is never blamed.
  double timeout = Timeout().seconds;

  // SIGTERM, SIGUSR1 and Ctrl-C do not end the job, but make `stop_requested` true in its ranks.
  bool stops_gracefully = false;

  // The arguments that make another `plait` process reach `launch` with the same job, without the
  // program's name.
  std::vector<std::string> arguments;
};

enum class Launcher : std::uint8_t { plait, mpirun, srun, torchrun };

struct LaunchedRank {
  int rank = 0;
  int ranks = 1;
  int ranks_on_host = 1;
  int rank_on_host = 0;
  Launcher launcher = Launcher::plait;
};

// This process's place, if mpirun, srun, torchrun or Plait itself started it as a rank.
std::optional<LaunchedRank> launched_rank();

// Before `launch`, several processes do the same work, and just one of them should report on it:
// the one that the user started, or an outside launcher's first.
bool speaks_for_job();

// NCCL for CUDA, and MPI for CPUs unless this build lacks it.
TransportKind default_transport(DeviceKind device);

// Refuses what `launch` would, but starts nothing.
void check_launch(const LaunchOptions& options);

// Runs `main` on every rank and returns the job's exit status. A rank's error ends the job, and is
// either thrown from here or printed once, with the rank's number. No rank outlives this process.
int launch(const LaunchOptions& options, const RankMain& main);

}  // namespace plait
