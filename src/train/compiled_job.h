// A job's programs, and what they will take of each rank's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compile/footprint.h"
#include "models/model.h"
#include "plan/planner.h"
#include "train/job.h"

namespace plait {

// What compiling needs to know of a job's model and data.
struct Workload {
  std::string config;
  ModelWriter writer;
  std::int64_t rows = 1;  // in the largest step
  Bytes data_bytes = 0;   // of the rows' index
  Bytes row_bytes = 0;    // that each row of a step takes on the host
  bool is_evaluated = false;
};

struct Forecast {
  PlanRequest request;
  PlanAnswer answer;

  [[nodiscard]] const RunPlan& plan() const { return answer.plans.front(); }
};

struct CompiledJob {
  Strategy strategy;
  Program program;
  std::optional<Program> scoring;     // if there is data to evaluate on
  bool adds_scoring_late = false;     // to ranks that are running
  std::vector<Footprint> footprints;  // by rank

  // What `peak_bytes` will report for each rank. Ranks that are threads on one device report their
  // sum.
  std::vector<Bytes> peaks;

  std::optional<Forecast> forecast;  // none in the ranks that Plait starts
};

Optimizer optimizer_of(const Job& job);

// The rest are for a job whose layout is resolved.
CompiledJob compile_job(const Job& job, const Workload& work);

// The model for the micro-batches of `strategy`, as it is trained or, without dropout, as it is
// used.
Graph model_of(const Job& job, const Workload& work, const Strategy& strategy, bool trains);

// Compiles `model` into the scoring program, with the stages of the one that trains.
void add_scoring(CompiledJob& compiled, Graph model);

// Fills in the footprints and the peaks of `compiled`.
void weigh(CompiledJob& compiled, const Job& job, const Workload& work);

// What the forecast has and a rank's `peak_bytes` lacks: a GPU's context, and NCCL's buffers.
Bytes uncounted_bytes(const CompiledJob& compiled, const Job& job);

// A warning's words if a rank that reports this peak has gone beyond --memory.
std::optional<std::string> describe_excess(const CompiledJob& compiled, const Job& job, Bytes peak);

}  // namespace plait
