// A pipeline schedule is data: for each rank, the order of its tasks. As text, a rank is a line
// such as `F0 F1 B0 W0`, and `F3.1` is micro-batch 3 on the rank's second stage.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compile/legs.h"
#include "compile/settings.h"
#include "graph/graph.h"

namespace plait {

// One phase of one micro-batch on one stage. In a schedule without weight tasks, the backward tasks
// do their work too.
struct StageTask {
  Phase phase = Phase::forward;
  int stage = 0;
  int micro_batch = 0;

  auto operator<=>(const StageTask&) const = default;
};

constexpr char letter_of(Phase phase) { return "PFBWU"[static_cast<std::size_t>(phase)]; }

using Schedule = std::vector<std::vector<StageTask>>;

Schedule make_schedule(const Strategy& strategy);

// Under 1F1B, the forward tasks that a rank runs before it takes them in turn with backward ones.
int forward_lead(int rank, const Strategy& strategy);

bool has_weight_tasks(const Schedule& schedule);

int stage_count(const Schedule& schedule);
int micro_batch_count(const Schedule& schedule);

struct TimedLeg {
  int leg = 0;
  int micro_batch = 0;
  bool ends_task = false;
  double begin = 0;
  double end = 0;
};

// The legs of all tasks in the order in which they end, if each starts as soon as its rank is free
// and its inputs exist. Refuses a schedule that cannot finish. Costs must be positive.
std::vector<TimedLeg> time_schedule(const Schedule& schedule, const std::vector<Leg>& legs);

std::string to_text(const Schedule& schedule);
Schedule parse_schedule(std::string_view text);

}  // namespace plait
