#include "report/history.h"

#include <algorithm>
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
  add(history.loss, number_in(row, "loss"));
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

History read_history(const Path& metrics) {
  History history;
  std::ifstream rows = open_records(metrics);
  for (std::string row; std::getline(rows, row);) {
    add_row(history, Json::parse(row, nullptr, /*allow_exceptions=*/false));
  }
  for (Series* series :
       {&history.loss, &history.eval_loss, &history.step_seconds, &history.tokens_per_second}) {
    std::ranges::stable_sort(*series, {}, &Sample::step);
  }
  return history;
}

double median_of(Series series) {
  const auto middle = series.begin() + ((std::ssize(series) - 1) / 2);
  std::ranges::nth_element(series, middle, {}, &Sample::value);
  return middle->value;
}

}  // namespace plait::report
