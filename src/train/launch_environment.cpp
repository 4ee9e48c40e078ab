#include "train/launch_environment.h"

#include <charconv>
#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "train/launch_link.h"

namespace plait {
namespace {

// The variables in which one launcher gives a rank its place.
struct Dialect {
  const char* rank;
  const char* ranks;
  const char* rank_on_host;
};

int number_in(const char* name) {
  const std::string value = environment_variable(name).value_or("");
  const char* end = value.data() + value.size();
  int number = 0;
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error != std::errc() || stop != end || number < 0) {
    refuse(
        "the launcher's variable {} is \"{}\", not a number; start Plait with mpirun, srun or "
        "torchrun, or unset the launcher's variables",
        name, value);
  }
  return number;
}

// Slurm lists the hosts' task counts as "4(x2),3".
int slurm_tasks_on_host() {
  const std::string counts = environment_variable("SLURM_STEP_TASKS_PER_NODE").value_or("");
  int host = number_in("SLURM_NODEID");
  std::istringstream list(counts);
  for (std::string entry; std::getline(list, entry, ',');) {
    int tasks = 0;
    int hosts = 1;
    const char* end = entry.data() + entry.size();
    const char* rest = std::from_chars(entry.data(), end, tasks).ptr;
    if (std::string_view(rest, end).starts_with("(x")) std::from_chars(rest + 2, end, hosts);
    if (host < hosts) return tasks;
    host -= hosts;
  }
  refuse("SLURM_STEP_TASKS_PER_NODE is \"{}\", which leaves out this host; start Plait with srun",
         counts);
}

LaunchedRank read_place(Launcher launcher, Dialect dialect, int ranks_on_host) {
  const LaunchedRank place = {
      .rank = number_in(dialect.rank),
      .ranks = number_in(dialect.ranks),
      .ranks_on_host = ranks_on_host,
      .rank_on_host = number_in(dialect.rank_on_host),
      .launcher = environment_variable(launcher_variable) ? Launcher::plait : launcher};
  if (place.rank >= place.ranks || place.rank_on_host >= place.ranks_on_host) {
    refuse("the launcher makes this rank {} of {}, and {} of {} on its host; check {} and {}",
           place.rank, place.ranks, place.rank_on_host, place.ranks_on_host, dialect.rank,
           dialect.rank_on_host);
  }
  return place;
}

bool launcher_has_store(const LaunchedRank& place) {
  return place.launcher == Launcher::plait ||
         environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
}

}  // namespace

// Launchers nest in this order, and the innermost counts.
std::optional<LaunchedRank> launched_rank() {
  if (environment_variable("LOCAL_WORLD_SIZE") && environment_variable("LOCAL_RANK")) {
    return read_place(Launcher::torchrun,
                      {.rank = "RANK", .ranks = "WORLD_SIZE", .rank_on_host = "LOCAL_RANK"},
                      number_in("LOCAL_WORLD_SIZE"));
  }
  if (environment_variable("OMPI_COMM_WORLD_RANK")) {
    return read_place(Launcher::mpirun,
                      {.rank = "OMPI_COMM_WORLD_RANK",
                       .ranks = "OMPI_COMM_WORLD_SIZE",
                       .rank_on_host = "OMPI_COMM_WORLD_LOCAL_RANK"},
                      number_in("OMPI_COMM_WORLD_LOCAL_SIZE"));
  }
  // A lone Slurm task, such as a shell or a batch script, is free to start ranks of its own.
  if (environment_variable("SLURM_STEP_NUM_TASKS").value_or("1") != "1") {
    return read_place(
        Launcher::srun,
        {.rank = "SLURM_PROCID", .ranks = "SLURM_STEP_NUM_TASKS", .rank_on_host = "SLURM_LOCALID"},
        slurm_tasks_on_host());
  }
  return std::nullopt;
}

bool speaks_for_job() {
  const std::optional<LaunchedRank> place = launched_rank();
  return !place || (place->rank == 0 && place->launcher != Launcher::plait);
}

StoreAddress store_address(const LaunchedRank& place) {
  StoreAddress address = {
      .port = environment_variable("MASTER_PORT") ? number_in("MASTER_PORT") : 29'500,
      .prefix = "plait"};
  if (address.port < 1 || address.port > 65'535) {
    refuse("MASTER_PORT is {}; use a free port from 1 to 65535", address.port);
  }

  // A store that only this host needs stays on loopback, whatever MASTER_ADDR says.
  if (place.ranks_on_host == place.ranks && !launcher_has_store(place)) return address;

  if (const auto host = environment_variable("MASTER_ADDR")) {
    address.host = *host;
  } else if (place.ranks_on_host < place.ranks) {
    refuse("the ranks span several hosts and cannot find rank 0; set MASTER_ADDR to its host name");
  }
  return address;
}

bool serves_store(const LaunchedRank& place) {
  return place.rank == 0 && !launcher_has_store(place);
}

}  // namespace plait
