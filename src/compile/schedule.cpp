#include "compile/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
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

// With several stages on a rank, this is Megatron's interleaved schedule (Narayanan et al., 2021).
Tasks one_f_one_b(int rank, const Strategy& strategy) {
  const int ranks = strategy.mesh.pp;
  const int later = ranks - 1 - rank;
  const int chunks = strategy.virtual_stages;
  return alternate(rank, ranks, chunks == 1 ? later : (2 * later) + ((chunks - 1) * ranks),
                   strategy);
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

// The task whose end this one waits for.
std::optional<StageTask> predecessor(StageTask task, int stages) {
  if (task.phase == Phase::forward) {
    if (--task.stage < 0) return std::nullopt;
  } else if (task.phase == Phase::weight) {
    task.phase = Phase::backward;
  } else if (task.stage + 1 < stages) {
    ++task.stage;
  } else {
    task.phase = Phase::forward;
  }
  return task;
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

Schedule make_schedule(const Strategy& strategy) {
  if (!strategy.order.empty()) return given_schedule(strategy);
  Schedule schedule;
  for (int rank = 0; rank < strategy.mesh.pp; ++rank) schedule.push_back(tasks_of(rank, strategy));
  return schedule;
}

bool has_weight_tasks(const Schedule& schedule) {
  return std::ranges::count(schedule.front(), Phase::weight, &StageTask::phase) > 0;
}

std::vector<TimedTask> time_schedule(const Schedule& schedule,
                                     const std::function<double(const StageTask&)>& cost) {
  int stages = 0;
  for (const Tasks& tasks : schedule) {
    for (const StageTask& task : tasks) stages = std::max(stages, task.stage + 1);
  }

  std::map<StageTask, double> ends;
  std::vector<TimedTask> timed;
  std::vector<std::size_t> next(schedule.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t rank = 0; rank < schedule.size(); ++rank) {
      for (std::size_t& i = next[rank]; i < schedule[rank].size(); ++i, moved = true) {
        const StageTask& task = schedule[rank][i];
        const std::optional<StageTask> before = predecessor(task, stages);
        if (before && !ends.contains(*before)) break;

        const double begin =
            std::max(before ? ends[*before] : 0, i > 0 ? ends[schedule[rank][i - 1]] : 0);
        ends[task] = begin + cost(task);
        timed.push_back({.task = task, .begin = begin, .end = ends[task]});
      }
    }
  }

  for (std::size_t rank = 0; rank < schedule.size(); ++rank) {
    if (next[rank] < schedule[rank].size()) {
      refuse("the schedule cannot finish: task {} of rank {} waits for one that never runs",
             next[rank] + 1, rank);
    }
  }
  std::ranges::stable_sort(timed, {}, &TimedTask::end);
  return timed;
}

}  // namespace plait
