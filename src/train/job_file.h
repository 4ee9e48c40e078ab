// A job as a TOML file, whose keys are the flags' names.
#pragma once

#include <string>

#include "io/file.h"
#include "train/job.h"

namespace plait {

// Relative paths in the file start from its folder, so it means the same from anywhere.
Job read_job_file(const Path& path);

std::string to_toml(const Job& job);

}  // namespace plait
