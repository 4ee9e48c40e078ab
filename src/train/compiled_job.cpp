#include "train/compiled_job.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compile/compile.h"
#include "compile/placement.h"
#include "train/adapter.h"
#include "train/batch_statistics.h"
#include "train/placement.h"
#include "train/sync/settings.h"
#include "train/wording.h"

namespace plait {

Optimizer optimizer_of(const Job& job) {
  return {.kind = job.optimizer,
          .beta1 = job.betas.at(0),
          .beta2 = job.betas.at(1),
          .eps = job.eps,
          .weight_decay = job.weight_decay,
          .clip = job.clip,
          .moments = job.moments.value_or(DType::fp32)};
}

Graph model_of(const Job& job, const Workload& work, const Strategy& strategy, bool trains) {
  return build_model(work.writer, work.config,
                     {.dtype = *job.precision,
                      .batch = strategy.mesh.dp *
                               divide_up(most_replica_rows(job, work.rows), strategy.micro_batches),
                      .seq = round_up(*job.seq, length_multiple(strategy)),
                      .dropout = trains ? job.dropout : 0.0,
                      .lora = lora_of(job),
                      .training = training_of(job)});
}

void weigh(CompiledJob& compiled, const Job& job, const Workload& work) {
  const Mesh& mesh = compiled.program.mesh;
  const Sync sync = sync_of(job);
  const int ranks = sync.islands * rank_count(mesh);
  const FootprintOptions options{.on_gpu = job.device == DeviceKind::cuda,
                                 .threads = static_cast<int>(*job.threads),
                                 .offload_target = compiled.strategy.offload_target,
                                 .data_bytes = work.data_bytes,
                                 .step_bytes = work.rows * work.row_bytes,
                                 .sync = sync,
                                 .is_evaluated = compiled.scoring.has_value(),
                                 .scoring = compiled.scoring ? &*compiled.scoring : nullptr,
                                 .adds_scoring_late = compiled.adds_scoring_late};
  compiled.footprints.clear();
  compiled.peaks.clear();

  // Along dp and cp the first of like ranks has the largest shares, and stands for the others.
  std::map<std::tuple<int, int, int>, Footprint> known;
  for (int rank = 0; rank < ranks; ++rank) {
    const Place place = place_of(mesh, rank % rank_count(mesh));
    const auto [entry, is_new] =
        known.try_emplace({place.pp, place.tp, zero_share_at(mesh, place)});
    if (is_new) entry->second = footprint_of(compiled.program, place, options);
    compiled.footprints.push_back(entry->second);
  }

  // Threads take the devices in turn.
  const int devices = static_cast<int>(divide_up(ranks, ranks_sharing_memory(job)));
  std::vector<Bytes> held(devices);
  for (int rank = 0; rank < ranks; ++rank) {
    const Footprint& own = compiled.footprints[rank];
    held[rank % devices] += own.total() - (rank < devices ? 0 : own.process);
  }
  for (int rank = 0; rank < ranks; ++rank) compiled.peaks.push_back(held[rank % devices]);
}

Bytes uncounted_bytes(const CompiledJob& compiled, const Job& job) {
  return job.device == DeviceKind::cuda ? compiled.footprints[0].process : 0;
}

std::optional<std::string> describe_excess(const CompiledJob& compiled, const Job& job,
                                           Bytes peak) {
  const Bytes held = peak + uncounted_bytes(compiled, job);
  if (!job.memory || held <= job.memory) return std::nullopt;
  return text("a rank has held {}, more than --memory {}; the forecast was {}", readable_size(held),
              readable_size(*job.memory), readable_size(std::ranges::max(compiled.peaks)));
}

void add_scoring(CompiledJob& compiled, Graph model) {
  // How a weight is held depends on whether it trains, which evaluation alone may not show.
  const Graph& trained = compiled.program.graph;
  for (Parameter& own : model.parameters) {
    const auto twin = std::ranges::find(trained.parameters, own.name, &Parameter::name);
    if (twin == trained.parameters.end()) continue;
    if (own.stored_shape != twin->stored_shape)
      refuse("it has '{}' in another shape than training does", own.name);
    own = *twin;
  }

  Strategy strategy = compiled.strategy;
  strategy.stage_layers.clear();
  if (strategy.stages() > 1) strategy.stage_layers = layers_cut_like(model, trained);
  compiled.scoring = compile_scoring(model, strategy);
}

CompiledJob compile_job(const Job& job, const Workload& work) {
  const Strategy strategy = strategy_of(job, work.rows);
  CompiledJob compiled{
      .strategy = strategy,
      .program = compile(model_of(job, work, strategy, true), optimizer_of(job), strategy)};
  if (work.is_evaluated) add_scoring(compiled, model_of(job, work, strategy, false));
  weigh(compiled, job, work);
  return compiled;
}

}  // namespace plait
