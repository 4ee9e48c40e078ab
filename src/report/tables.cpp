#include "report/tables.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/strings.h"
#include "plan/flags.h"
#include "plan/units.h"
#include "report/page.h"

namespace plait::report {
namespace {

using Columns = std::vector<std::pair<std::string_view, std::string>>;

Columns figures_of(const RunPlan& plan) {
  return {{"step", readable(plan.step.seconds, Quantity::seconds)},
          {"tokens/s", readable(plan.tokens_per_second, Quantity::count)},
          {"of peak", percent(plan.share_of_peak)},
          {"memory", readable(plan.fullest.total(), Quantity::bytes)},
          {"total", plan.total_seconds ? readable(*plan.total_seconds, Quantity::seconds) : ""},
          {"cost", plan.cost ? readable(*plan.cost, Quantity::count) : ""}};
}

// A line may break only between two flags.
Html unbroken(std::string_view flags) {
  const std::size_t end = flags.find(" --");
  if (end == std::string_view::npos) return html("<span>{}</span>", flags);
  return html("<span>{}</span> {}", flags.substr(0, end), unbroken(flags.substr(end + 1)));
}

}  // namespace

Html ranking_table(const PlanAnswer& answer) {
  if (answer.plans.empty()) return note("There is no plan.");

  // The best plan decides which columns there are.
  const Columns columns = figures_of(answer.plans[0]);
  Html rows = html("<tr>");
  for (const auto& [name, figure] : columns) {
    if (!figure.empty()) rows += html(R"(<th class="number">{}</th>)", name);
  }
  rows += html("<th>limited by</th><th>flags</th></tr>\n");

  for (const RunPlan& plan : answer.plans) {
    const Columns figures = figures_of(plan);
    rows += html("<tr>");
    for (std::size_t column = 0; column < columns.size(); ++column) {
      if (columns[column].second.empty()) continue;
      rows += html(R"(<td class="number">{}</td>)", figures[column].second);
    }
    rows += html("<td>{}</td><td><code title=\"{}\">{}</code></td></tr>\n", plan.limit,
                 join(plan.flags, " "), unbroken(short_flags(plan)));
  }

  Html table = html("<table>{}</table>\n", rows);
  if (answer.plans[0].fits) return table;
  return warning(text("No plan fits, and this one comes nearest; {}", answer.advice)) + table;
}

Html causes_table(const Simulation& step) {
  std::vector<std::pair<double, std::string_view>> causes;
  for (std::size_t cause = 0; cause < cause_count; ++cause) {
    const double seconds = step.causes.at(cause);
    if (seconds > 0.005 * step.seconds)
      causes.emplace_back(seconds, name_of(static_cast<Cause>(cause)));
  }
  std::ranges::sort(causes, std::greater());

  Html rows;
  for (const auto& [seconds, name] : causes) {
    rows += html(R"(<tr><td>{0}</td><td class="number">{1}</td><td class="number">{2}</td>)"
                 R"(<td><div class="bar" style="width: {2}"></div></td></tr>)",
                 name, readable(seconds, Quantity::seconds), percent(seconds / step.seconds));
  }
  return html("<table>{}</table>\n", rows) + note("The mean over the ranks.");
}

}  // namespace plait::report
