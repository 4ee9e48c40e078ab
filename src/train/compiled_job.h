// A job's program, and what it will take of each rank's memory.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "compile/footprint.h"
#include "train/job.h"

namespace plait {

struct CompiledJob {
  Strategy strategy;
  Program program;
  std::vector<Footprint> footprints;  // by rank

  // What `peak_bytes` will report for each rank. Ranks that are threads all report their sum.
  std::vector<Bytes> peaks;
};

// For a job whose layout is resolved, and whose largest step has `rows` rows.
CompiledJob compile_job(const Job& job, std::string_view config, std::int64_t rows);

}  // namespace plait
