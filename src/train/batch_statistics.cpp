#include "train/batch_statistics.h"

#include <algorithm>

#include "base/error.h"
#include "compile/placement.h"
#include "graph/image_ops.h"
#include "models/freeze.h"

namespace plait {
namespace {

// A lone value is its own mean, so no gradient would pass.
void require_several_values(const Graph& model, std::int64_t rows) {
  for (const Node& node : model.nodes) {
    if (node.op != &op::batch_norm || is_frozen(model, model.values[node.inputs[3]])) continue;
    const Shape& image = model.shape(node.inputs[0]);
    if (rows * image[1].size * image[2].size > 1) continue;
    refuse(
        "batch norm would take its statistics of one value for each channel; give each replica's "
        "micro-batch two rows, or use --sync-batch-norm");
  }
}

}  // namespace

FixedFlags keeping_statistics(FixedFlags fixed, const Job& job, const Workload& work,
                              const Cluster& cluster) {
  const Graph model =
      build_model(work.writer, work.config, {.seq = *job.seq, .training = training_of(job)});
  const bool has_statistics = has_batch_statistics(model);
  if (!has_statistics && job.sync_batch_norm) {
    refuse(
        "--sync-batch-norm is for batch norm, which the model lacks or has frozen; leave it out");
  }
  if (!has_statistics) return fixed;

  if (!fixed.micro_batch) fixed.micro_batch = work.rows;
  require_several_values(model, work.rows);
  if (job.sync_batch_norm && fixed.micro_batch >= work.rows) return fixed;

  const std::int64_t islands = job.islands.value_or(1);
  const int others = fixed.tp.value_or(1) * fixed.cp.value_or(1) * fixed.pp.value_or(1);
  if (!fixed.dp) fixed.dp = std::max<int>(device_count(cluster) / islands / others, 1);
  const std::int64_t own_rows = std::min(*fixed.micro_batch, divide_up(work.rows, *fixed.dp));
  require_several_values(model, job.sync_batch_norm ? own_rows * *fixed.dp : own_rows);

  const std::vector<Berth> berths = berths_of(cluster);
  const bool are_alike =
      std::ranges::count(berths, berths.front().processor, &Berth::processor) == std::ssize(berths);
  if (!are_alike && fixed.replica_rows.empty()) fixed.replica_rows.assign(*fixed.dp, 1);
  return fixed;
}

std::string describe_statistics(const Job& job, const Strategy& strategy) {
  const bool spans_replicas = (job.sync_batch_norm && job.islands <= 1) || job.dp == 1;
  if (spans_replicas && strategy.micro_batches == 1) {
    return "batch norm takes its statistics over the whole batch, as one device would";
  }
  const char* const synchronized = job.islands > 1 ? "each island" : "all replicas";
  return text(
      "batch norm takes its statistics over each micro-batch of {}, so the result depends on --dp "
      "and --micro-batch",
      job.sync_batch_norm ? synchronized : "each replica");
}

}  // namespace plait
