// --max-restarts: a process that does nothing but start the run, and start it again if it fails.
#pragma once

#include <functional>

#include "train/job.h"

namespace plait {

// Calls `run` for a job that asks for no restarts. Otherwise each attempt is a child process, in
// which this function returns or throws as `run` does. So call it only for a program's last act,
// before any thread is started and before CUDA is used.
int run_with_restarts(const Job& job, const std::function<int(Job)>& run);

}  // namespace plait
