// From a forecast and trace.json to the timeline.
#include "report/timeline.h"

#include <map>

#include "report/bars.h"
#include "report/pages.h"

namespace plait::report {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class TimelineTest : public ReportTest {
 protected:
  std::string chart() { return section_of(run_page(), "One step"); }
  std::vector<std::string> lanes() { return pieces(chart(), R"(<g class="lane">)", "</g>"); }

  // Each rank computes for its seconds, and waits until the step ends.
  std::string chart_of_ranks(const std::vector<double>& seconds, double step = 2) {
    std::vector<std::string> events;
    for (int rank = 0; rank < std::ssize(seconds); ++rank) {
      events.push_back(event(rank, "compute", "matmul F0", 0, seconds[rank]));
      events.push_back(event(rank, "wait", "all_reduce", seconds[rank], step));
    }
    put_trace(events);
    return chart();
  }
};

testing::Matcher<std::string> bar(int left, int width, std::string_view tooltip) {
  return AllOf(HasSubstr(text(R"(x="{}")", left)), HasSubstr(text(R"(width="{}")", width)),
               HasSubstr(text("<title>{}</title>", tooltip)));
}

TEST_F(TimelineTest, MeasuredSpansMergeIntoTasksAtTheirTimes) {
  put_trace({event(1, "wait", "receive F0", 0, 1), event(1, "transfer", "receive F0", 0, 1),
             event(1, "compute", "matmul F0", 1, 1.5), event(1, "compute", "gelu F0", 1.5, 2),
             event(1, "compute", "matmul F1", 2, 3), event(1, "compute", "matmul B12", 3, 5),
             event(1, "compute", "matmul W12", 5, 6), event(1, "compute", "adamw", 7, 8)});

  // A task that touches the next leaves it a blank pixel.
  EXPECT_THAT(pieces(lanes().at(2), "<rect", "</rect>"),
              ElementsAre(bar(0, 100, "waiting: 0.00 ms to 1.00 s"),
                          bar(100, 99, "forward, micro-batch 0: 1.00 s to 2.00 s"),
                          bar(200, 99, "forward, micro-batch 1: 2.00 s to 3.00 s"),
                          bar(300, 199, "backward, micro-batch 12: 3.00 s to 5.00 s"),
                          bar(500, 100, "weight gradients, micro-batch 12: 5.00 s to 6.00 s"),
                          bar(700, 100, "prepare and update: 7.00 s to 8.00 s"),
                          bar(0, 100, "transfer in flight: 0.00 ms to 1.00 s")));
  EXPECT_THAT(chart(), HasSubstr(">75%<title>6.00 s<"));
}

TEST_F(TimelineTest, ForecastIsAboveMeasuredOnOneAxis) {
  const ForecastSpan forward = *std::ranges::find(
      forecast[0], 0, [](const ForecastSpan& span) { return span.instruction.micro_batch; });
  forecast = {{{.instruction = forward.instruction, .begin = 0, .end = 1}}};
  put_trace({event(0, "compute", "matmul F0", 0, 4)});

  EXPECT_THAT(lanes(), ElementsAre(bar(0, 200, "forward, micro-batch 0: 0.00 ms to 1.00 s"),
                                   bar(0, 800, "forward, micro-batch 0: 0.00 ms to 4.00 s")));
  EXPECT_THAT(pieces(chart(), R"(class="heading")", "<"),
              ElementsAre(HasSubstr("Forecast: 1.00 s"), HasSubstr("Measured, step 3: 4.00 s")));
}

TEST_F(TimelineTest, NamesAStraggler) {
  plan_for({.pp = 2, .dp = 3});
  EXPECT_THAT(chart_of_ranks({1.9, 1.9, 1.9, 1, 1.5, 1}),
              AllOf(HasSubstr("Rank 4 is a straggler: it computes for 1.50 s, 50% longer"),
                    HasSubstr("rank 4 (slow)<title>rank 4, pp 1, dp 1<")));
}

TEST_F(TimelineTest, NamesAStragglerThatHasNoLaneAndItsHost) {
  plan_for({.dp = 3});
  put_trace({event(0, "compute", "matmul F0", 0, 1), event(1, "compute", "matmul F0", 0, 1),
             R"({"ph": "M", "pid": 2, "args": {"labels": "node7", "compute_seconds": 2}})"});
  EXPECT_THAT(chart(), HasSubstr("Rank 2 on node7 is a straggler: it computes for 2.00 s"));
  EXPECT_EQ(lanes().size(), 1 + 2);
}

TEST_F(TimelineTest, BlamesNeitherAHeavyStageNorNoise) {
  plan_for({.pp = 2, .dp = 2});
  EXPECT_THAT(chart_of_ranks({1, 1, 1.9, 1.9}), Not(HasSubstr("straggler")));
  EXPECT_THAT(chart_of_ranks({1, 1.15, 1, 1}), Not(HasSubstr("straggler")));
  EXPECT_THAT(chart_of_ranks({0.01, 0.05, 1, 1}), Not(HasSubstr("straggler")));
}

std::string total(int rank, double seconds, int load) {
  return text(R"({{"pid": {}, "args": {{"compute_seconds": {}, "load": {}}}}})", rank, seconds,
              load);
}

TEST_F(TimelineTest, BlamesNoRankForHavingMoreRows) {
  plan_for({.dp = 3});
  const auto chart_with = [&](double seconds) {
    put_trace({total(0, seconds, 2), total(1, 1, 1), total(2, 0.1, 0),
               event(0, "compute", "matmul F0", 0, seconds)});
    return chart();
  };
  EXPECT_THAT(chart_with(2), Not(HasSubstr("straggler")));
  EXPECT_THAT(chart_with(3),
              HasSubstr("Rank 0 is a straggler: it computes for 3.00 s, 50% longer"));
}

TEST_F(TimelineTest, AThinnedLaneOfAnotherIslandShowsAllItsComputing) {
  plan_for({});
  put_trace({total(1, 3, 1), event(1, "compute", "matmul F0", 3, 4)});
  EXPECT_THAT(chart(), AllOf(HasSubstr("rank 1, island 1"), HasSubstr(">75%<title>3.00 s<"),
                             HasSubstr("only its longest events")));
}

TEST_F(TimelineTest, DrawsFewOfManyRanksAndTheStragglerAmongThem) {
  plan_for({.dp = 512});
  std::vector<double> seconds(512, 1);
  seconds[333] = 1.5;

  EXPECT_THAT(
      chart_of_ranks(seconds),
      AllOf(HasSubstr("(16 of 512 rows)"), HasSubstr(">ranks 0–511<"), HasSubstr(">rank 0<"),
            HasSubstr(">rank 333 (slow)<"), HasSubstr(">rank 511<")));
  EXPECT_EQ(lanes().size(), 1 + 16);
}

TEST_F(TimelineTest, ATraceCutAnywhereKeepsItsWholeEventsAndBlamesNobody) {
  plan_for({.dp = 2});
  put_trace({event(0, "compute", "matmul F0", 0, 2), event(1, "compute", "matmul F0", 0, 1),
             event(1, "compute", "matmul B0", 1, 2)});
  const std::string whole = read_text(folder / "trace.json");

  for (std::size_t length = 0; length < whole.size(); ++length) {
    const std::string kept = whole.substr(0, length);
    const Trace trace = read_trace(put("trace.json", kept), program.mesh);
    std::size_t spans = 0;
    for (const Lane& lane : trace.lanes) spans += lane.spans.size();
    EXPECT_EQ(spans, pieces(kept, "000}", "\n").size()) << kept;
    EXPECT_FALSE(trace.is_whole) << kept;
  }

  put("trace.json", whole.substr(0, whole.rfind("matmul B0")));
  EXPECT_THAT(chart(), AllOf(HasSubstr("cut short"), Not(HasSubstr("straggler"))));
}

TEST_F(TimelineTest, DamagedEventsAreLeftOut) {
  put_trace({R"({"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "rank 0"}})",
             R"({"cat": "compute", "pid": 0, "ts": null, "dur": 5})",
             R"({"cat": "compute", "pid": "0", "ts": 1, "dur": 5})",
             R"({"cat": 7, "pid": 0, "ts": 1, "dur": 5})", "null", "[{}]",
             event(0, "compute", "matmul F0", 3, 2), event(0, "compute", "matmul F0", 0, 1e300),
             event(-1, "compute", "matmul F0", 0, 9), event(2, "compute", "matmul F0", 0, 9),
             event(1, "compute", "", 0, 1)});

  ASSERT_EQ(lanes().size(), 2 + 1);
  EXPECT_THAT(lanes().back(), bar(0, 800, "prepare and update: 0.00 ms to 1.00 s"));
}

// Forward takes a quarter of the time, backward half, and waiting an eighth.
Lane busy_lane(int rank, int micro_batches) {
  Lane lane{.rank = rank};
  for (int index = 0; index < micro_batches; ++index) {
    const double begin = 8.0 * index;
    lane.spans.push_back({Work::forward, index, begin, begin + 2});
    lane.spans.push_back({Work::backward, index, begin + 2, begin + 6});
    lane.spans.push_back({Work::wait, whole_step, begin + 6, begin + 7});
    lane.spans.push_back({Work::transfer, whole_step, begin + 3, begin + 7});
  }
  return lane;
}

TEST(Bars, WorkKeepsItsShareWhenSpansAreNarrowerThanAPixel) {
  std::map<Work, int> pixels;
  for (const Bar& bar : bars_of(busy_lane(0, 100'000), 800'000, 800))
    pixels[bar.span.work] += bar.width;

  EXPECT_NEAR(pixels[Work::forward], 200, 1);
  EXPECT_NEAR(pixels[Work::backward], 400, 1);
  EXPECT_NEAR(pixels[Work::wait], 100, 1);
  EXPECT_NEAR(pixels[Work::transfer], 400, 1);
}

TEST(TimelineSize, IsBoundedHoweverFineTheSpans) {
  for (const int micro_batches : {12, 25, 400, 5000}) {
    Lanes lanes;
    for (int rank = 0; rank < 64; ++rank) lanes.push_back(busy_lane(rank, micro_batches));
    Trace trace{.lanes = lanes, .is_whole = true};
    for (const Lane& lane : lanes) trace.totals[lane.rank] = {.compute_seconds = 1};
    const Html chart = timeline_chart(lanes, trace, {.pp = 64}, step_scale(end_of(lanes)));
    EXPECT_LT(chart.source.size(), 700'000) << micro_batches;
  }
}

}  // namespace
}  // namespace plait::report
