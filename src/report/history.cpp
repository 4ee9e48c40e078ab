#include "report/history.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "report/fields.h"

namespace plait::report {
namespace {

void add_row(History& history, const Json& row) {
  const std::optional<double> step = number_in(row, "step");
  if (!step || *step < 0) return;
  const auto add = [&](Series& series, std::optional<double> value) {
    if (value) series.push_back({.step = std::floor(*step), .value = *value});
  };
  const bool has_no_labels = number_in(row, "loss") == 0 && number_in(row, "grad_norm") == 0;
  if (!has_no_labels) add(history.loss, number_in(row, "loss"));
  add(history.eval_loss, number_in(row, "eval_loss"));

  if (const auto seconds = number_in(row, "step_seconds"); seconds > 1e-9) {
    add(history.step_seconds, seconds);
    if (const auto tokens = number_in(row, "tokens"); tokens >= 0) {
      add(history.tokens_per_second, *tokens / *seconds);
    }
  }

  if (const auto peaks = row.find("peak_bytes"); peaks != row.end() && peaks->is_array()) {
    history.peak_bytes.clear();
    for (const Json& peak : *peaks) history.peak_bytes.push_back(number_of(peak).value_or(0));
  }
}

}  // namespace

History read_history(const Path& metrics, double uncounted) {
  History history;
  std::ifstream rows = open_records(metrics);
  for (std::string row; std::getline(rows, row);) {
    add_row(history, Json::parse(row, nullptr, /*allow_exceptions=*/false));
  }
  for (Series* series :
       {&history.loss, &history.eval_loss, &history.step_seconds, &history.tokens_per_second}) {
    std::ranges::stable_sort(*series, {}, &Sample::step);
  }
  for (double& peak : history.peak_bytes) peak += peak > 0 ? uncounted : 0;
  return history;
}

Series after_step(Series series, std::int64_t step) {
  std::erase_if(series, [&](const Sample& each) { return each.step <= static_cast<double>(step); });
  return series;
}

double median_of(Series series) {
  std::ranges::sort(series, {}, &Sample::value);
  return std::midpoint(series[(series.size() - 1) / 2].value, series[series.size() / 2].value);
}

}  // namespace plait::report
