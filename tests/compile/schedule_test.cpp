#include "compile/schedule.h"

#include <gtest/gtest.h>

#include "support/messages.h"

namespace plait {
namespace {

Schedule schedule_of(ScheduleKind kind, int ranks, int micro_batches, int virtual_stages = 1) {
  return make_schedule({.mesh = {.pp = ranks},
                        .micro_batches = micro_batches,
                        .schedule = kind,
                        .virtual_stages = virtual_stages});
}

// For stages in a chain, in which each of the three phases takes one unit.
std::vector<TimedLeg> time_chain(const Schedule& schedule) {
  const int stages = stage_count(schedule);
  std::vector<Leg> legs;
  for (int stage = 0; stage < stages; ++stage) {
    const int forward = 3 * stage;
    legs.push_back({Phase::forward, stage, 1, std::vector(stage > 0 ? 1 : 0, forward - 3)});
    legs.push_back({Phase::backward,
                    stage,
                    has_weight_tasks(schedule) ? 1.0 : 2.0,
                    {stage + 1 < stages ? forward + 4 : forward}});
    legs.push_back({Phase::weight, stage, 1, {forward + 1}});
  }
  return time_schedule(schedule, legs);
}

// The share of the step in which a rank idles.
double bubble(const Schedule& schedule) {
  const std::vector<TimedLeg> timed = time_chain(schedule);
  double busy = 0;
  for (const TimedLeg& leg : timed) busy += leg.end - leg.begin;
  return 1 - (busy / static_cast<double>(schedule.size()) / timed.back().end);
}

TEST(Schedule, ReadsAsInThePapers) {
  EXPECT_EQ(to_text(schedule_of(ScheduleKind::naive, 2, 2)), "F0 B0 F1 B1\nF0 B0 F1 B1\n");
  EXPECT_EQ(to_text(schedule_of(ScheduleKind::gpipe, 2, 2)), "F0 F1 B0 B1\nF0 F1 B0 B1\n");
  EXPECT_EQ(to_text(schedule_of(ScheduleKind::one_f_one_b, 2, 3)),
            "F0 F1 B0 F2 B1 B2\nF0 B0 F1 B1 F2 B2\n");
  EXPECT_EQ(to_text(schedule_of(ScheduleKind::zero_bubble, 2, 2)),
            "F0 F1 B0 W0 B1 W1\nF0 B0 F1 B1 W0 W1\n");
  EXPECT_EQ(to_text(schedule_of(ScheduleKind::interleaved, 2, 2, 2)),
            "F0 F1 F0.1 F1.1 B0.1 B1.1 B0 B1\nF0 F1 F0.1 B0.1 F1.1 B1.1 B0 B1\n");
}

TEST(Schedule, BubblesEqualTheClosedForms) {
  for (const int p : {2, 3, 4, 8}) {
    for (const int m : {p, 2 * p, 3 * p}) {
      const double fill = p - 1;
      EXPECT_NEAR(bubble(schedule_of(ScheduleKind::naive, p, m)), fill / p, 1e-12);
      EXPECT_NEAR(bubble(schedule_of(ScheduleKind::gpipe, p, m)), fill / (m + fill), 1e-12);
      EXPECT_NEAR(bubble(schedule_of(ScheduleKind::one_f_one_b, p, m)), fill / (m + fill), 1e-12);
      EXPECT_NEAR(bubble(schedule_of(ScheduleKind::interleaved, p, m, 3)), fill / (3 * m + fill),
                  1e-12);
      EXPECT_NEAR(bubble(schedule_of(ScheduleKind::zero_bubble, p, m)), fill / (3 * m + fill),
                  1e-12);
    }
  }
}

TEST(Schedule, AnyNumberOfMicroBatchesFinishesAndParsesBack) {
  for (const ScheduleKind kind : {ScheduleKind::naive, ScheduleKind::gpipe,
                                  ScheduleKind::interleaved, ScheduleKind::zero_bubble}) {
    for (int p = 1; p <= 5; ++p) {
      for (int m = 1; m <= 11; ++m) {
        for (int v = 1; v <= 3; ++v) {
          const Schedule schedule = schedule_of(kind, p, m, v);
          const int phases = kind == ScheduleKind::zero_bubble ? 3 : 2;
          ASSERT_EQ(time_chain(schedule).size(), phases * p * m * v);
          ASSERT_EQ(parse_schedule(to_text(schedule)), schedule);
        }
      }
    }
  }
}

TEST(Schedule, RefusesOneThatCannotFinishOrBeRead) {
  const Schedule stuck = parse_schedule("F0 B0 F1 B1\nF0 F1 B0 B1");
  EXPECT_TRUE(mentions(message_of<InputError>([&] { bubble(stuck); }), "task 2 of line 1"));
  EXPECT_TRUE(mentions(message_of<InputError>([] { parse_schedule("F0 X1"); }), "found 'X1'"));
}

}  // namespace
}  // namespace plait
