#include "train/review.h"

#include <algorithm>

#include "base/error.h"
#include "report/history.h"
#include "report/report.h"
#include "train/run_folder.h"
#include "train/summary.h"
#include "train/wording.h"

namespace plait {

std::string compare_with_forecast(const PreparedRun& run, std::int64_t first_step) {
  report::History history = report::read_history(RunPaths{run.job.out}.metrics());
  std::erase_if(history.step_seconds, [&](const report::Sample& sample) {
    return sample.step <= static_cast<double>(first_step);
  });
  if (history.step_seconds.empty() || history.peak_bytes.empty()) return {};

  return text("a step took {:.3g} s (forecast {:.3g} s), and a rank held {} (forecast {})\n",
              report::median_of(history.step_seconds), run.forecast->plan().step.seconds,
              readable_size(static_cast<Bytes>(std::ranges::max(history.peak_bytes))),
              readable_size(std::ranges::max(run.peaks)));
}

void write_report(const PreparedRun& run) {
  const RunPaths paths{run.job.out};
  const Forecast& forecast = run.forecast.value();
  const ReportSubject subject{
      .title = *run.job.model,
      .facts = facts_of(run),
      .plan = forecast.plan(),
      .program = run.program,
      .forecast = forecast_timeline(forecast.request, forecast.plan(), run.program)};
  replace_text(paths.report(), run_report(subject, paths.metrics(), paths.trace()));
}

}  // namespace plait
