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

// Reads metrics.jsonl and trace.json. Either may be missing, be cut short or hold nulls.
std::string run_report(const ReportSubject& subject, const Path& metrics, const Path& trace);

}  // namespace plait
