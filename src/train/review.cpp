#include "train/review.h"

#include <algorithm>

#include "base/error.h"
#include "report/history.h"
#include "report/report.h"
#include "train/run_folder.h"
#include "train/summary.h"
#include "train/wording.h"

namespace plait {
namespace {

// The planner weighs a program of fewer micro-batches, and the run has weighed its own.
RunPlan plan_as_compiled(const PreparedRun& run) {
  RunPlan plan = run.forecast.value().plan();
  plan.peak_bytes = run.peaks;
  plan.fullest = run.footprints.at(plan.fullest_rank);
  plan.fullest.other_ranks = run.peaks.at(plan.fullest_rank) - plan.fullest.total();
  return plan;
}

}  // namespace

std::string compare_with_forecast(const PreparedRun& run, std::int64_t first_step) {
  const report::History history = report::read_history(
      RunPaths{run.job.out}.metrics(), static_cast<double>(uncounted_bytes(run, run.job)));
  const report::Series seconds = report::after_step(history.step_seconds, first_step);
  if (seconds.empty() || history.peak_bytes.empty()) return {};

  return text("a step took {:.3g} s (forecast {:.3g} s), and a rank held {} (forecast {})\n",
              report::median_of(seconds), run.forecast->plan().step.seconds,
              readable_size(static_cast<Bytes>(std::ranges::max(history.peak_bytes))),
              readable_size(std::ranges::max(run.peaks)));
}

void write_report(const PreparedRun& run, std::int64_t first_step) {
  const RunPaths paths{run.job.out};
  const Forecast& forecast = run.forecast.value();
  const RunPlan plan = plan_as_compiled(run);
  const ReportSubject subject{
      .title = *run.job.model,
      .facts = facts_of(run),
      .plan = plan,
      .program = run.program,
      .forecast = forecast_timeline(forecast.request, forecast.plan(), run.program)};
  const RunRecords records{.metrics = paths.metrics(),
                           .trace = paths.trace(),
                           .resumed_after = first_step,
                           .uncounted = uncounted_bytes(run, run.job)};
  replace_text(paths.report(), run_report(subject, records));
}

}  // namespace plait
