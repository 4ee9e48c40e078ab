#include "report/report.h"

#include <algorithm>

#include "report/curves.h"
#include "report/memory.h"
#include "report/page.h"
#include "report/tables.h"
#include "report/timeline.h"

namespace plait {
namespace report {
namespace {

Html forecast_figures(const RunPlan& plan) {
  Html figures = figure("Step time", readable(plan.step.seconds, Quantity::seconds),
                        text("limited by {}", plan.limit)) +
                 figure("Tokens a second", readable(plan.tokens_per_second, Quantity::count),
                        text("{} of peak FLOPs", percent(plan.share_of_peak))) +
                 figure("Peak memory of a rank", readable(plan.fullest.total(), Quantity::bytes),
                        text("of {}{}", readable(plan.budget, Quantity::bytes),
                             plan.fits ? "" : "; the plan does not fit"));
  if (plan.total_seconds) {
    figures += figure("Whole run", readable(*plan.total_seconds, Quantity::seconds),
                      plan.cost ? text("costs {}", readable(*plan.cost, Quantity::count)) : "");
  }
  return figures;
}

// A measurement of zero is one that is missing.
Html compared(std::string_view name, double measured, double forecast, Quantity quantity) {
  std::string remark = text("forecast {}", readable(forecast, quantity));
  if (measured <= 0) return figure(name, "–", remark);
  remark += text(" ({:+.0f}%)", 100 * ((forecast / measured) - 1));
  return figure(name, readable(measured, quantity), remark);
}

Html measured_figures(const RunPlan& plan, const History& history, std::int64_t resumed_after) {
  Html figures;
  if (!history.loss.empty()) {
    const Sample& first = history.loss.front();
    const Sample& last = history.loss.back();
    figures = figure(text("Loss at step {:.0f}", last.step), readable(last.value, Quantity::plain),
                     text("{} at step {:.0f}", readable(first.value, Quantity::plain), first.step));
  }

  const auto median = [&](const Series& all) {
    const Series own = after_step(all, resumed_after);
    return all.empty() ? 0 : median_of(own.empty() ? all : own);
  };
  const auto most = [](const auto& peaks) { return peaks.empty() ? 0 : std::ranges::max(peaks); };
  return figures +
         compared("Median step time", median(history.step_seconds), plan.step.seconds,
                  Quantity::seconds) +
         compared("Median tokens a second", median(history.tokens_per_second),
                  plan.tokens_per_second, Quantity::count) +
         compared("Peak memory of a rank", most(history.peak_bytes), most(plan.peak_bytes),
                  Quantity::bytes);
}

Html step_sections(const ReportSubject& subject, const Trace& trace,
                   std::span<const double> measured_peaks) {
  const Lanes forecast = forecast_lanes(subject.program.graph, subject.forecast);
  const Scale time = step_scale(std::max(end_of(forecast), end_of(trace.lanes)));

  // Memory lines up with the timeline, unless a far longer measured step would squeeze it.
  const Scale memory_time = time.high > 2 * end_of(forecast) ? step_scale(end_of(forecast)) : time;
  return section("One step, rank by rank",
                 timeline_chart(forecast, trace, subject.program.mesh, time)) +
         section("Memory over the step", memory_chart(subject, measured_peaks, memory_time)) +
         section("Where the forecast's time goes", causes_table(subject.plan.step));
}

}  // namespace
}  // namespace report

std::string plan_report(const ReportSubject& best, std::span<const PlanAnswer> answers) {
  using namespace report;
  Html sections = step_sections(best, {}, {});
  for (const PlanAnswer& answer : answers) {
    sections += section(text("Plans for {}", answer.cluster), ranking_table(answer));
  }
  return page("Plan", best, forecast_figures(best.plan), sections).source;
}

std::string run_report(const ReportSubject& subject, const RunRecords& records) {
  using namespace report;
  const History history = read_history(records.metrics, static_cast<double>(records.uncounted));
  const Trace traced = read_trace(records.trace, subject.program.mesh);

  const Html sections =
      html(R"(<div class="row">{}{}</div>)", section("Loss by step", loss_chart(history)),
           section("Tokens a second, by step",
                   throughput_chart(history, subject.plan.tokens_per_second))) +
      step_sections(subject, traced, history.peak_bytes);
  return page("Run", subject, measured_figures(subject.plan, history, records.resumed_after),
              sections)
      .source;
}

}  // namespace plait
