// Makes reports of a small model, and reads their markup back.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>
#include <vector>

#include "io/scratch.h"
#include "report/report.h"

namespace plait {

// Every piece of `page` that follows `before` and ends at `after`.
inline std::vector<std::string> pieces(std::string_view page, std::string_view before,
                                       std::string_view after) {
  std::vector<std::string> found;
  for (auto at = page.find(before); at != std::string_view::npos; at = page.find(before, at)) {
    at += before.size();
    found.emplace_back(page.substr(at, page.find(after, at) - at));
  }
  return found;
}

inline std::string section_of(std::string_view page, std::string_view heading) {
  return pieces(page, text("<h2>{}", heading), "</section>").at(0);
}

// One event of trace.json, with its times in seconds.
inline std::string event(int rank, std::string_view category, std::string_view name, double begin,
                         double end) {
  return text(R"({{"ph": "X", "name": "{}", "cat": "{}", "pid": {}, "ts": {}, "dur": {}}})", name,
              category, rank, begin * 1e6, (end - begin) * 1e6);
}

class ReportTest : public ScratchTest {
 protected:
  ReportTest() { plan_for({.pp = 2}); }

  void plan_for(const Mesh& mesh);
  void put_trace(const std::vector<std::string>& events);

  [[nodiscard]] ReportSubject subject() const {
    return {.title = title, .facts = facts, .plan = plan, .program = program, .forecast = forecast};
  }
  [[nodiscard]] std::string run_page(RunRecords records = {}) const {
    records.metrics = folder / "metrics.jsonl";
    records.trace = folder / "trace.json";
    return run_report(subject(), records);
  }

  std::string title = "a small model";
  std::vector<std::pair<std::string, std::string>> facts;
  RunPlan plan;
  Program program;
  ForecastTimeline forecast;
};

}  // namespace plait
