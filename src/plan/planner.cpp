#include "plan/planner.h"

#include "base/error.h"
#include "plan/advice.h"
#include "plan/evaluate.h"
#include "plan/search.h"
#include "plan/slow_links.h"

namespace plait {
namespace {

void require_runnable(const PlanRequest& request) {
  const JobFacts& job = request.job;
  if (job.batch < 1 || job.seq < 1) refuse("--batch and --seq must be at least 1");
  if (request.memory.value_or(1) < 1)
    refuse("--memory must be more than 0; give a size such as 22GiB");
  if (request.finalists < 1) fail("the planner needs at least one finalist");
  if (device_count(request.cluster) == 0)
    refuse("the cluster {} has no devices", request.cluster.name);
  if (const int devices = device_count(request.cluster); devices % job.sync.islands != 0) {
    refuse("{} islands cannot have equal parts of the {} devices of {}; change --islands",
           job.sync.islands, devices, request.cluster.name);
  }

  for (const Berth& berth : berths_of(request.cluster)) {
    const Processor& processor = *berth.processor;
    if (processor.matmul_rate(job.precision) > 0) continue;
    refuse("the {} of {} has no {} rate; use --precision {}", processor.name, request.cluster.name,
           name_of(job.precision), processor.fp16_rate > 0 ? "fp16" : "fp32");
  }
}

}  // namespace

PlanAnswer find_plans(const PlanRequest& request) {
  require_runnable(request);
  PlanAnswer answer = search(request);
  if (!answer.plans[0].fits) answer.advice = advise(request, answer.plans[0]);
  if (answer.plans[0].fits) answer.suggestion = suggest_for_slow_links(request, answer.plans[0]);
  return answer;
}

ForecastTimeline forecast_timeline(const PlanRequest& request, const RunPlan& plan,
                                   const Program& program) {
  ForecastTimeline timeline;
  simulate(program, price(program, request, plan), &timeline);
  return timeline;
}

}  // namespace plait
