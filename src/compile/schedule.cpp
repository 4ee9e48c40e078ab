#include "compile/schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

using Tasks = std::vector<StageTask>;

// A rank's tasks of one phase: `group` micro-batches on one of its stages, the same ones on the
// next, and so on. The last group is filled up with micro-batches that do not exist.
Tasks sweep(Phase phase, int rank, int group, const Strategy& strategy) {
  Tasks tasks;
  for (int first = 0; first < strategy.micro_batches; first += group) {
    for (int i = 0; i < strategy.virtual_stages; ++i) {
      const int chunk = phase == Phase::forward ? i : strategy.virtual_stages - 1 - i;
      for (int micro_batch = first; micro_batch < first + group; ++micro_batch) {
        tasks.push_back({.phase = phase,
                         .stage = (chunk * strategy.mesh.pp) + rank,
                         .micro_batch = micro_batch});
      }
    }
  }
  return tasks;
}

// Runs `lead` forward tasks ahead of the backward ones, and then one of each in turn. Leaving tasks
// out of a schedule keeps it valid, so any number of micro-batches works.
Tasks alternate(int rank, int group, int lead, const Strategy& strategy) {
  const Tasks forward = sweep(Phase::forward, rank, group, strategy);
  const Tasks backward = sweep(Phase::backward, rank, group, strategy);

  Tasks tasks;
  for (int i = 0; i < std::ssize(forward) + lead; ++i) {
    if (i < std::ssize(forward)) tasks.push_back(forward[i]);
    if (i >= lead) tasks.push_back(backward[i - lead]);
  }
  std::erase_if(tasks,
                [&](const StageTask& task) { return task.micro_batch >= strategy.micro_batches; });
  return tasks;
}

Tasks one_f_one_b(int rank, const Strategy& strategy) {
  return alternate(rank, strategy.mesh.pp, forward_lead(rank, strategy), strategy);
}

// ZB-H1 (Qi et al., 2023): rank r puts each weight task off by r backward tasks, which leaves it
// work for the time in which it would wait at the end.
Tasks zero_bubble(int rank, const Strategy& strategy) {
  Tasks tasks;
  Tasks put_off;
  for (StageTask task : one_f_one_b(rank, strategy)) {
    tasks.push_back(task);
    if (task.phase != Phase::backward) continue;

    task.phase = Phase::weight;
    put_off.push_back(task);
    if (std::ssize(put_off) > rank) {
      tasks.push_back(put_off.front());
      put_off.erase(put_off.begin());
    }
  }
  tasks.insert(tasks.end(), put_off.begin(), put_off.end());
  return tasks;
}

Tasks tasks_of(int rank, const Strategy& strategy) {
  const int all = strategy.micro_batches;
  const int chunks = strategy.virtual_stages;
  switch (strategy.schedule) {
    case ScheduleKind::naive: return alternate(rank, 1, chunks - 1, strategy);
    case ScheduleKind::gpipe: return alternate(rank, all, all * chunks, strategy);
    case ScheduleKind::zero_bubble: return zero_bubble(rank, strategy);
    default: return one_f_one_b(rank, strategy);
  }
}

int count_of(const Schedule& schedule, int StageTask::* field) {
  int count = 0;
  for (const Tasks& tasks : schedule) {
    for (const StageTask& task : tasks) count = std::max(count, (task.*field) + 1);
  }
  return count;
}

Schedule given_schedule(Strategy strategy) {
  const Schedule given = parse_schedule(std::exchange(strategy.order, ""));
  if (std::ssize(given) != strategy.mesh.pp) {
    refuse("--order has {} lines, but --pp is {}; give one for each pipeline rank", given.size(),
           strategy.mesh.pp);
  }

  strategy.schedule = has_weight_tasks(given) ? ScheduleKind::zero_bubble : ScheduleKind::gpipe;
  for (int rank = 0; rank < strategy.mesh.pp; ++rank) {
    if (std::ranges::is_permutation(given[rank], tasks_of(rank, strategy))) continue;
    refuse(
        "line {} of --order must have each task of {} micro-batches and {} stages once; mend it, "
        "or leave --order out",
        rank + 1, strategy.micro_batches, strategy.virtual_stages);
  }
  return given;
}

}  // namespace

// With several stages on a rank, this is Megatron's interleaved schedule (Narayanan et al., 2021).
int forward_lead(int rank, const Strategy& strategy) {
  const int later = strategy.mesh.pp - 1 - rank;
  const int chunks = strategy.virtual_stages;
  return chunks == 1 ? later : (2 * later) + ((chunks - 1) * strategy.mesh.pp);
}

Schedule make_schedule(const Strategy& strategy) {
  if (!strategy.order.empty()) return given_schedule(strategy);
  Schedule schedule;
  for (int rank = 0; rank < strategy.mesh.pp; ++rank) schedule.push_back(tasks_of(rank, strategy));
  return schedule;
}

bool has_weight_tasks(const Schedule& schedule) {
  return std::ranges::count(schedule.front(), Phase::weight, &StageTask::phase) > 0;
}

int stage_count(const Schedule& schedule) { return count_of(schedule, &StageTask::stage); }

int micro_batch_count(const Schedule& schedule) {
  return count_of(schedule, &StageTask::micro_batch);
}

std::vector<TimedLeg> time_schedule(const Schedule& schedule, const std::vector<Leg>& legs) {
  struct Progress {
    std::size_t task = 0;
    std::size_t leg = 0;  // within the task
    double free_at = 0;
  };

  const TaskLegs task_legs = legs_by_task(legs);
  std::vector ends(micro_batch_count(schedule), std::vector<double>(legs.size(), INFINITY));
  std::vector<TimedLeg> timed;
  const auto advance = [&](const Tasks& tasks, Progress& rank) {
    if (rank.task == tasks.size()) return false;
    const auto [phase, stage, micro_batch] = tasks[rank.task];
    const std::vector<int>& own = task_legs.at({phase, stage});
    const int leg = own[rank.leg];

    double begin = rank.free_at;
    for (const int before : legs[leg].after) begin = std::max(begin, ends[micro_batch][before]);
    if (std::isinf(begin)) return false;

    rank.free_at = ends[micro_batch][leg] = begin + legs[leg].cost;
    rank.leg = (rank.leg + 1) % own.size();
    if (rank.leg == 0) ++rank.task;
    timed.push_back({leg, micro_batch, rank.leg == 0, begin, rank.free_at});
    return true;
  };

  std::vector<Progress> ranks(schedule.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t rank = 0; rank < schedule.size(); ++rank) {
      while (advance(schedule[rank], ranks[rank])) moved = true;
    }
  }
  for (std::size_t rank = 0; rank < schedule.size(); ++rank) {
    if (ranks[rank].task < schedule[rank].size()) {
      refuse(
          "the schedule cannot finish: task {} of line {} waits for one that never runs; "
          "reorder the tasks, or leave --order out",
          ranks[rank].task + 1, rank + 1);
    }
  }
  std::ranges::stable_sort(timed, {}, &TimedLeg::end);
  return timed;
}

}  // namespace plait
