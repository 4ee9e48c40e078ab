#include "compile/compile.h"

#include "compile/feasible.h"
#include "compile/passes.h"

namespace plait {

Program compile(const Graph& model, const Optimizer& optimizer, const Strategy& strategy) {
  require_feasible(model, strategy);
  const Mesh& mesh = strategy.mesh;

  Graph graph = split_head(model, mesh.tp);
  graph = differentiate(std::move(graph));
  graph = recompute(std::move(graph), strategy);
  graph = add_optimizer(std::move(graph), optimizer);
  graph = assign_stages(std::move(graph), strategy);
  graph = shard(std::move(graph), strategy);
  graph = fuse(std::move(graph));
  graph = overlap(std::move(graph), strategy.bucket_bytes);
  graph = insert_sends(std::move(graph), mesh.pp);
  graph = reuse_buffers(std::move(graph));

  Program program = add_lifetimes(unroll(std::move(graph), mesh, make_schedule(strategy)));
  verify(program);
  return program;
}

std::int64_t length_multiple(const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  return std::int64_t{mesh.cp > 1 ? 2 * mesh.cp : 1} * (strategy.sequence_parallel ? mesh.tp : 1);
}

}  // namespace plait
