// Jobs and clusters for the planner's tests.
#pragma once

#include "compile/compile.h"
#include "models/model.h"
#include "plan/cluster_file.h"
#include "plan/known_models.h"
#include "plan/planner.h"
#include "support/configs.h"

namespace plait {

// Llama with few layers, which are quick to compile, of a real width.
inline std::string wide_model(int layers, int heads = 32, int vocab = 32000) {
  return config_of("llama", {.layers = layers,
                             .heads = heads,
                             .kv_heads = heads,
                             .head_dim = 128,
                             .mlp = 352 * heads,
                             .vocab = vocab,
                             .tied = false});
}

inline PlanRequest request_for(const std::string& config, const Cluster& cluster,
                               std::int64_t batch, std::int64_t seq = 2048) {
  return {.job = {.config = config,
                  .batch = batch,
                  .seq = seq,
                  .precision = default_precision(cluster)},
          .cluster = cluster,
          .finalists = 4};
}

inline RunPlan best_of(const PlanRequest& request) { return find_plans(request).plans.front(); }

inline Cluster cpu_cluster(int ranks) {
  return parse_cluster_file(text(R"(
    [[nodes]]
    [[nodes.devices]]
    model = "a core"
    kind = "cpu"
    count = {}
    memory_gib = 4
    memory_gb_s = 10
    fp32_tflops = 0.1)",
                                 ranks),
                            "cores.toml");
}

// As `plait train` would compile the plan.
inline Program program_for(const PlanRequest& request, const RunPlan& plan) {
  const Strategy& strategy = plan.strategy;
  const Graph model = build_model(request.job.config, {.dtype = request.job.precision,
                                                       .batch = plan.micro_batch * strategy.mesh.dp,
                                                       .seq = request.job.seq});
  return schedule_program(lower(model, request.job.optimizer, strategy), strategy,
                          plan.order.empty() ? make_schedule(strategy) : plan.order);
}

inline PlanRequest small_request(std::string_view cluster = "4xA100") {
  return request_for(wide_model(4, 8), find_cluster(cluster), 16);
}

}  // namespace plait
