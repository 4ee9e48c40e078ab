// What each rank does in a step, in one form for the forecast and for trace.json.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compile/program.h"
#include "io/file.h"
#include "plan/simulate.h"

namespace plait::report {

// `update` is all the compute that happens once a step. A transfer goes on beside the others.
enum class Work : std::uint8_t { forward, backward, weight, update, wait, transfer };

constexpr bool is_compute(Work work) { return work < Work::wait; }

struct Span {
  Work work = Work::forward;
  int micro_batch = whole_step;  // of compute
  double begin = 0;              // in seconds from the start of the step
  double end = 0;
};

struct Lane {
  int rank = 0;  // in a forecast, the place along pp
  std::vector<Span> spans;

  [[nodiscard]] double compute_seconds() const;
};

using Lanes = std::vector<Lane>;

double end_of(const Lanes& lanes);

Lanes forecast_lanes(const Graph& graph, const ForecastTimeline& forecast);

// What is known even of a rank that has no lane.
struct RankTotal {
  std::string host;
  double compute_seconds = 0;  // which a trace that keeps only its longest events falls short of
  double load = 0;             // in proportion to its work; 0 if unknown
};

struct Trace {
  Lanes lanes;                      // in the order of the ranks
  std::map<int, RankTotal> totals;  // by rank
  std::optional<double> step;
  bool is_whole = false;
};

// Such as "rank 5, island 1, dp 1".
std::string title_of_rank(const Mesh& mesh, int rank);

// Keeps the events before any damage, of the ranks that `mesh` has or that have a total, as those
// of other islands do.
Trace read_trace(const Path& path, const Mesh& mesh);

}  // namespace plait::report
