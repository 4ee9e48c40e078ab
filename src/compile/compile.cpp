#include "compile/compile.h"

#include "compile/feasible.h"
#include "compile/images.h"
#include "compile/inference.h"
#include "compile/passes.h"

namespace plait {

namespace {

int head_parts(const Strategy& strategy) {
  return strategy.tiles > 1 ? 1 : strategy.mesh.tp;  // `tile` splits the head itself
}

Graph distribute(Graph graph, const Strategy& strategy) {
  graph = assign_stages(std::move(graph), strategy);
  graph = shard(std::move(graph), strategy);
  graph = fuse(std::move(graph));
  graph = overlap(std::move(graph), strategy);
  graph = assign_servers(std::move(graph), strategy.servers);
  graph = insert_sends(std::move(graph), strategy.mesh.pp);
  return reuse_buffers(std::move(graph));
}

Program verified(Program program) {
  verify(program);
  return program;
}

Program compile_forward(Graph graph, Strategy strategy) {
  graph = distribute(add_master_weights(tile(std::move(graph), strategy)), strategy);

  strategy.schedule = ScheduleKind::gpipe;
  strategy.order.clear();
  Schedule schedule = make_schedule(strategy);
  for (std::vector<StageTask>& tasks : schedule) {
    std::erase_if(tasks, [](const StageTask& task) { return task.phase != Phase::forward; });
  }
  return verified(schedule_program(std::move(graph), strategy, schedule));
}

}  // namespace

Graph lower(const Graph& model, const Optimizer& optimizer, const Strategy& strategy) {
  require_feasible(model, strategy);
  Graph graph = split_head(model, head_parts(strategy));
  graph = use_batch_statistics(add_halos(std::move(graph), strategy.mesh.cp), strategy.mesh);
  graph = differentiate(std::move(graph));
  graph = recompute(std::move(graph), strategy);
  graph = tile(std::move(graph), strategy);
  graph = add_optimizer(std::move(graph), optimizer);
  return distribute(std::move(graph), strategy);
}

Program schedule_program(Graph lowered, const Strategy& strategy, const Schedule& schedule) {
  Program program = unroll(std::move(lowered), strategy, schedule);
  return offload(add_lifetimes(std::move(program)), strategy.offload);
}

Program compile(const Graph& model, const Optimizer& optimizer, const Strategy& strategy) {
  const Schedule schedule = make_schedule(strategy);
  return verified(schedule_program(lower(model, optimizer, strategy), strategy, schedule));
}

Program compile_scoring(const Graph& model, const Strategy& strategy) {
  require_feasible(model, strategy);
  return compile_forward(for_scoring(add_halos(model, strategy.mesh.cp), head_parts(strategy)),
                         strategy);
}

Program compile_generation(const Graph& model, const Strategy& strategy, std::int64_t length) {
  require_feasible(model, strategy);
  return compile_forward(for_generation(model, length), strategy);
}

std::int64_t length_multiple(const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  return std::int64_t{mesh.cp > 1 ? 2 * mesh.cp : 1} * (strategy.sequence_parallel ? mesh.tp : 1);
}

}  // namespace plait
