// The text of `report.html`, for a plan or for a run. A page is one file with no script, and its
// size does not grow with the steps, the ranks or the model.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "compile/program.h"
#include "io/file.h"
#include "plan/planner.h"

namespace plait {

// What a report says of the plan that it is about.
struct ReportSubject {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
  const RunPlan& plan;
  const Program& program;
  const ForecastTimeline& forecast;
};

// Also ranks all plans, by cluster.
std::string plan_report(const ReportSubject& best, std::span<const PlanAnswer> answers);

// Either file may be missing, be cut short or hold nulls.
struct RunRecords {
  Path metrics;
  Path trace;
  std::int64_t resumed_after = 0;  // the steps until then may have had another layout
  Bytes uncounted = 0;             // what each rank holds beside the peak that it recorded
};

std::string run_report(const ReportSubject& subject, const RunRecords& records);

}  // namespace plait
