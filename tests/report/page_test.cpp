// The page as a whole: what it may contain, and what it says of plans.
#include <set>

#include "report/pages.h"

namespace plait {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSubsetOf;
using testing::Not;

class PageTest : public ReportTest {
 protected:
  // Both kinds of page, with `name` wherever a user or a file can put one.
  std::string pages_naming(const std::string& name) {
    title = plan.limit = name;
    facts = {{name, name}};
    plan.flags = {"--model", name};
    plan.fits = false;
    put("metrics.jsonl",
        R"({"step": 1, "loss": 2, "eval_loss": 3, "tokens": 8, "step_seconds": 1})");
    const std::vector<PlanAnswer> answers = {{.cluster = name, .plans = {plan}, .advice = name}};
    return plan_report(subject(), answers) + run_page();
  }
};

TEST_F(PageTest, HostileNamesStayText) {
  put_trace({event(0, "compute", "<img src=x> F0", 0, 1), event(1, "wait", "</svg><img>", 0, 1)});
  const std::string plain = pages_naming("plain");
  const std::string hostile = pages_naming(R"name(</script><img onerror="f('{}')">&amp;)name");

  EXPECT_THAT(hostile, HasSubstr("<h1>&lt;/script&gt;&lt;img onerror=&quot;f(&#39;{}&#39;)&quot;"
                                 "&gt;&amp;amp;</h1>"));
  EXPECT_THAT(hostile, Not(HasSubstr("<img")));
  for (const char mark : {'<', '>', '"', '\''}) {
    EXPECT_EQ(std::ranges::count(hostile, mark), std::ranges::count(plain, mark)) << mark;
  }
}

TEST_F(PageTest, RefersToNothingOutside) {
  put_trace({event(0, "compute", "matmul F0", 0, 1)});
  const std::string pages = pages_naming("plain");

  for (const char* reference : {"href", "src=", "url(", "@import", "://"}) {
    EXPECT_THAT(pages, Not(HasSubstr(reference)));
  }
  std::set<std::string> elements;
  for (const std::string& tag : pieces(pages, "<", ">")) {
    if (!tag.starts_with('/')) elements.insert(tag.substr(0, tag.find(' ')));
  }
  EXPECT_THAT(elements,
              IsSubsetOf({"!doctype", "html",  "head",    "meta",     "title", "style", "body",
                          "header",   "main",  "section", "h1",       "h2",    "p",     "div",
                          "span",     "b",     "i",       "small",    "code",  "dl",    "dt",
                          "dd",       "table", "tr",      "th",       "td",    "svg",   "g",
                          "path",     "rect",  "circle",  "polyline", "text"}));
}

TEST_F(PageTest, RanksPlansByCluster) {
  RunPlan quick = plan;
  quick.flags = {"--pp", "2"};
  quick.step.seconds = 1.5;
  quick.total_seconds = 3 * 3600;
  quick.cost = 12.5;
  RunPlan slow = quick;
  slow.step.seconds = 150;
  RunPlan too_large = plan;
  too_large.fits = false;
  const std::vector<PlanAnswer> answers = {
      {.cluster = "8xH100", .plans = {quick, slow}},
      {.cluster = "2xT4", .plans = {too_large}, .advice = "--seq 512 would fit"}};
  const std::string page = plan_report(subject(), answers);

  const std::string ranking = section_of(page, "Plans for 8xH100");
  EXPECT_THAT(pieces(ranking, R"(<tr><td class="number">)", "<"),
              ElementsAre("1.50 s", "2.50 min"));
  EXPECT_THAT(ranking, AllOf(HasSubstr(">3.00 h<"), HasSubstr(">12.5<"), HasSubstr("--pp 2"),
                             Not(HasSubstr("No plan fits"))));
  EXPECT_THAT(
      section_of(page, "Plans for 2xT4"),
      AllOf(HasSubstr("No plan fits"), HasSubstr("--seq 512 would fit"), Not(HasSubstr(">cost<"))));
}

TEST_F(PageTest, SaysWhereTheTimeGoes) {
  plan.step = {.seconds = 4};
  plan.step.causes.at(static_cast<std::size_t>(Cause::arithmetic)) = 1;
  plan.step.causes.at(static_cast<std::size_t>(Cause::pp)) = 3;
  const std::string causes = section_of(plan_report(subject(), {}), "Where");

  EXPECT_THAT(pieces(causes, "<tr><td>", "<"),
              ElementsAre("pipeline bubbles and traffic", "arithmetic"));
  EXPECT_THAT(pieces(causes, "width: ", "\""), ElementsAre("75%", "25%"));
}

TEST_F(PageTest, ReportsARunThatLeftNoFiles) {
  make_folder(folder / "trace.json");
  EXPECT_THAT(run_page(), AllOf(HasSubstr("No loss was recorded"), HasSubstr("No step was timed"),
                                HasSubstr("No step has been measured"), HasSubstr("Forecast: ")));
}

TEST_F(PageTest, ReportsWithoutAForecast) {
  forecast.clear();
  put_trace({event(0, "compute", "matmul F0", 0, 1)});
  EXPECT_THAT(run_page(),
              AllOf(HasSubstr("Measured, step 3: 1.00 s"), Not(HasSubstr("Forecast: "))));
}

}  // namespace
}  // namespace plait
