// From metrics.jsonl to the curves and the headline figures.
#include "report/curves.h"

#include "report/pages.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using CurvesTest = ReportTest;

std::vector<std::string> tooltips(std::string_view chart) {
  return pieces(chart, "<title>", "</title>");
}

// The height of the tick that has this label on the left axis.
double tick_height(std::string_view chart, std::string_view label) {
  const auto end = chart.find(text(R"(text-anchor="end">{}<)", label));
  return std::stod(pieces(chart.substr(0, end), R"( y=")", "\"").back());
}

std::vector<double> dot_heights(std::string_view chart) {
  std::vector<double> heights;
  for (const std::string& height : pieces(chart, R"(cy=")", "\""))
    heights.push_back(std::stod(height));
  return heights;
}

constexpr std::string_view three_steps =
    R"({"step": 1, "loss": 6, "tokens": 1000, "step_seconds": 10, "peak_bytes": [1, 2]}
{"step": 2, "loss": 3, "tokens": 1000, "step_seconds": 2, "eval_loss": 5}
{"step": 3, "loss": 2, "tokens": 600, "step_seconds": 3, "peak_bytes": [1073741824, 2147483648]}
)";

TEST_F(CurvesTest, LossesLieAtTheirValues) {
  put("metrics.jsonl", three_steps);
  const std::string chart = section_of(run_page(), "Loss");

  EXPECT_THAT(tooltips(chart), ElementsAre("step 1: loss 6.000", "step 2: loss 3.000",
                                           "step 3: loss 2.000", "step 2: evaluation loss 5.000"));
  EXPECT_THAT(dot_heights(chart), ElementsAre(tick_height(chart, "6"), tick_height(chart, "3"),
                                              tick_height(chart, "2"), tick_height(chart, "5")));
  EXPECT_LT(tick_height(chart, "6"), tick_height(chart, "2"));
}

TEST_F(CurvesTest, ThroughputIsDrawnWithItsForecast) {
  put("metrics.jsonl", three_steps);
  const std::string chart = section_of(run_page(), "Tokens");

  EXPECT_THAT(tooltips(chart), ElementsAre("forecast: 400 tokens/s", "step 1: tokens/s 100",
                                           "step 2: tokens/s 500", "step 3: tokens/s 200"));
  EXPECT_THAT(dot_heights(chart), ElementsAre(tick_height(chart, "100"), tick_height(chart, "500"),
                                              tick_height(chart, "200")));
}

TEST_F(CurvesTest, HeadlinesAreTheLastLossTheMediansAndThePeak) {
  put("metrics.jsonl", three_steps);
  const std::string page = run_page();

  EXPECT_THAT(pieces(page, "<b>", "</b>"), ElementsAre("2.000", "3.00 s", "200", "2.00 GiB"));
  EXPECT_THAT(page, HasSubstr("forecast 400 (+100%)"));
}

TEST_F(CurvesTest, HeadlinesCountWhatTheForecastCounts) {
  put("metrics.jsonl", std::string(three_steps) + R"({"step": 4, "loss": 0, "grad_norm": 0})");
  const std::string page = run_page({.resumed_after = 1, .uncounted = Bytes{1} << 30});
  EXPECT_THAT(pieces(page, "<b>", "</b>"), ElementsAre("2.000", "2.50 s", "350", "3.00 GiB"));
}

TEST_F(CurvesTest, DamagedRowsAreLeftOut) {
  put("metrics.jsonl", R"({"step": 1, "loss": 4, "tokens": 8, "step_seconds": 0}
{"step": 2, "loss": null, "eval_loss": null, "step_seconds": null, "peak_bytes": [null, "x"]}
{"step": null, "loss": 7}
{"step": 3, "loss": "7", "tokens": [], "step_seconds": 1, "peak_bytes": 5}
{"step": 4, "loss": 1e308, "tokens": 1e15, "step_seconds": 1e-320}
[1, 2]

not a row
{"step": 5, "loss": 4}
{"step": 6, "loss": 3.)");
  const std::string page = run_page();

  EXPECT_THAT(tooltips(section_of(page, "Loss")),
              ElementsAre("step 1: loss 4.000", "step 5: loss 4.000"));
  EXPECT_THAT(page, AllOf(HasSubstr("No step was timed"), Not(ContainsRegex("nan|inf"))));
}

TEST_F(CurvesTest, OneStepOfZerosHasAxes) {
  put("metrics.jsonl", R"({"step": 1, "loss": 0, "tokens": 0, "step_seconds": 1})");
  const std::string page = run_page();
  const std::string chart = section_of(page, "Loss");

  EXPECT_THAT(dot_heights(chart), ElementsAre(tick_height(chart, "0")));
  EXPECT_THAT(page, Not(ContainsRegex("nan|inf")));
}

TEST(Curves, AMillionStepsStaySmallAndKeepTheirSpike) {
  report::History history;
  for (int step = 1; step <= 1'000'000; ++step) {
    history.loss.push_back({.step = 1.0 * step, .value = step == 654'321 ? 9.0 : 2.0});
  }
  history.eval_loss = history.loss;
  const std::string chart = report::loss_chart(history).source;

  EXPECT_LT(chart.size(), 40'000);
  EXPECT_THAT(chart, HasSubstr("steps 650001 to 675000: mean loss 2.000, from 2.000 to 9.000"));
  double highest = tick_height(chart, "2");
  for (const std::string& height : pieces(pieces(chart, "<polygon", "/>").at(0), ",", " ")) {
    highest = std::min(highest, std::stod(height));
  }
  EXPECT_LT(highest, tick_height(chart, "8"));
}

}  // namespace
}  // namespace plait
