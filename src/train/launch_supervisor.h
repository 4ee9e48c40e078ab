// Runs the processes of a one-host job, and ends them all at the first failure.
#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "train/launch_link.h"

namespace plait {

struct Command {
  std::vector<std::string> words;                  // the program's path, then its arguments
  std::map<std::string, std::string> environment;  // beyond this process's, or in place of it

  // What ends it, also when this process dies. mpirun must get the chance to end its ranks.
  int end_signal = SIGKILL;

  // It starts with the stop signals blocked, and its ranks are told of a request to stop.
  bool stops_gracefully = false;
};

// The commands are ranks, or start them, and each rank opens a LauncherLink. All other output, such
// as mpirun's banners, is kept from the user unless nothing else explains a failure. A process that
// stays stopped for `timeout` seconds is a failure too.
Outcome supervise(const std::vector<Command>& commands, double timeout);

}  // namespace plait
