#include "compile/compile.h"

#include "compile/feasible.h"
#include "compile/passes.h"

namespace plait {

Graph lower(const Graph& model, const Optimizer& optimizer, const Strategy& strategy) {
  require_feasible(model, strategy);
  const Mesh& mesh = strategy.mesh;

  Graph graph = split_head(model, strategy.tiles > 1 ? 1 : mesh.tp);  // `tile` splits its own
  graph = differentiate(std::move(graph));
  graph = recompute(std::move(graph), strategy);
  graph = tile(std::move(graph), strategy);
  graph = add_optimizer(std::move(graph), optimizer);
  graph = assign_stages(std::move(graph), strategy);
  graph = shard(std::move(graph), strategy);
  graph = fuse(std::move(graph));
  graph = overlap(std::move(graph), strategy.bucket_bytes);
  graph = insert_sends(std::move(graph), mesh.pp);
  return reuse_buffers(std::move(graph));
}

Program schedule_program(Graph lowered, const Strategy& strategy, const Schedule& schedule) {
  Program program = unroll(std::move(lowered), strategy.mesh, schedule);
  return offload(add_lifetimes(std::move(program)), strategy.offload);
}

Program compile(const Graph& model, const Optimizer& optimizer, const Strategy& strategy) {
  Program program =
      schedule_program(lower(model, optimizer, strategy), strategy, make_schedule(strategy));
  verify(program);
  return program;
}

std::int64_t length_multiple(const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  return std::int64_t{mesh.cp > 1 ? 2 * mesh.cp : 1} * (strategy.sequence_parallel ? mesh.tp : 1);
}

}  // namespace plait
