#include "train/review.h"

#include <algorithm>
#include <fstream>

#include "io/json.h"
#include "report/report.h"
#include "train/run_folder.h"
#include "train/summary.h"
#include "train/wording.h"

namespace plait {

std::string compare_with_forecast(const PreparedRun& run, std::int64_t first_step) {
  std::vector<double> times;
  Bytes peak = 0;
  std::ifstream rows(RunPaths{run.job.out}.metrics());
  for (std::string line; std::getline(rows, line);) {
    const Json row = Json::parse(line, nullptr, false);
    if (!row.is_object() || row.value("step", 0) <= first_step) continue;
    times.push_back(row.at("step_seconds"));
    peak = std::ranges::max(row.at("peak_bytes").get<std::vector<Bytes>>());
  }
  if (times.empty()) return {};

  std::ranges::sort(times);
  return text("a step took {:.3g} s (forecast {:.3g} s), and a rank held {} (forecast {})\n",
              times[(times.size() - 1) / 2], run.forecast->plan().step.seconds, readable_size(peak),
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
