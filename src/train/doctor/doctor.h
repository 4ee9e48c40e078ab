// `plait doctor`: checks a job's devices and links, measures them, and saves them as a cluster
// file.
#pragma once

#include "train/job.h"

namespace plait {

// If `quick`, it only measures and says nothing. Returns the exit status.
int doctor(Job job, bool quick);

}  // namespace plait
