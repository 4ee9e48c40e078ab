// Memory over the step agrees with the compiler's plan.
#include "compile/memory.h"

#include "plan/units.h"
#include "report/occupancy.h"
#include "report/pages.h"

namespace plait::report {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class MemoryTest : public ReportTest {
 protected:
  std::vector<Occupancy> slices_of(int stage, int count) {
    return occupancy_over_step(program, stage, forecast[stage], plan.step.seconds, count);
  }
  std::string chart() { return section_of(run_page(), "Memory"); }
};

TEST_F(MemoryTest, PeakIsThePlannedOneHoweverFewTheSlices) {
  for (const int stage : {0, 1}) {
    for (const int count : {1, 7, 800}) {
      const std::vector<Occupancy> slices = slices_of(stage, count);
      EXPECT_EQ(slices.size(), count);
      EXPECT_EQ(std::ranges::max(slices, {}, &Occupancy::total).bytes,
                plan_memory(program, {.pp = stage}).fullest);
    }
  }
}

TEST_F(MemoryTest, ActivationsPileUpInTheForwardPassAndAreGoneAtTheEnd) {
  const std::vector<Occupancy> slices = slices_of(0, 800);
  const auto activations_after_forward = [&](int micro_batch) {
    double end = 0;
    for (const auto& [kind, instruction, begin, until] : forecast[0]) {
      if (kind != ForecastSpan::Kind::compute || instruction.micro_batch != micro_batch) continue;
      if (program.graph.nodes[instruction.subject].phase == Phase::forward) end = until;
    }
    return slices.at(static_cast<int>(end / plan.step.seconds * 800))[Content::activations];
  };

  EXPECT_GT(activations_after_forward(0), 4 * slices.front()[Content::activations]);
  EXPECT_GT(activations_after_forward(1), 1.5 * activations_after_forward(0));
  EXPECT_LT(slices.back()[Content::activations], activations_after_forward(0) / 4);
  EXPECT_EQ(slices.front()[Content::optimizer], plan.fullest.optimizer);
}

TEST_F(MemoryTest, ChartsTheRankWithTheLeastRoomBesideItsMeasuredPeak) {
  plan.fullest = footprint_of(program, {.pp = 1}, {});
  plan.fullest.other_ranks = Bytes{70} << 20;
  plan.fullest_rank = 1;
  put("metrics.jsonl", R"({"step": 1, "peak_bytes": [1048576, 209715200]})");

  const auto size = [](Bytes bytes) { return readable(bytes, Quantity::bytes); };
  EXPECT_THAT(chart(), AllOf(HasSubstr("Rank 1 has the least room"),
                             HasSubstr(text("peaks at {} of 1.00 GiB", size(plan.fullest.total()))),
                             HasSubstr(text("activations {}<", size(plan.fullest.activations))),
                             HasSubstr("measured peak: 200 MiB")));
}

TEST_F(MemoryTest, AFarLongerMeasuredStepDoesNotSqueezeIt) {
  const std::string alone = chart();
  put_trace({event(0, "compute", "matmul F0", 0, 1.5 * plan.step.seconds)});
  EXPECT_NE(chart(), alone);
  put_trace({event(0, "compute", "matmul F0", 0, 50 * plan.step.seconds)});
  EXPECT_EQ(chart(), alone);
}

TEST_F(MemoryTest, DrawsTheBudgetOnlyIfItIsNear) {
  EXPECT_THAT(chart(), Not(HasSubstr("budget")));
  plan.budget = Bytes{100} << 20;
  EXPECT_THAT(chart(), HasSubstr("budget: 100 MiB"));
}

}  // namespace
}  // namespace plait::report
