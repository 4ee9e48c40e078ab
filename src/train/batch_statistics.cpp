#include "train/batch_statistics.h"

#include <algorithm>

#include "base/error.h"
#include "models/freeze.h"

namespace plait {

FixedFlags keeping_statistics(FixedFlags fixed, const Job& job, const Workload& work, int devices) {
  const bool has_statistics = has_batch_statistics(
      build_model(work.writer, work.config, {.seq = *job.seq, .training = training_of(job)}));
  if (!has_statistics && job.sync_batch_norm) {
    refuse("--sync-batch-norm is for a model that trains batch norm, unlike this; leave it out");
  }
  if (!has_statistics) return fixed;

  if (!fixed.micro_batch) fixed.micro_batch = work.rows;
  if (!fixed.dp && !job.sync_batch_norm) {
    const int others = fixed.tp.value_or(1) * fixed.cp.value_or(1) * fixed.pp.value_or(1);
    fixed.dp = std::max<int>(devices / job.islands.value_or(1) / others, 1);
  }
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
