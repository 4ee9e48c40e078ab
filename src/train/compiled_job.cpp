#include "train/compiled_job.h"

#include <map>

#include "compile/compile.h"
#include "models/model.h"
#include "train/placement.h"

namespace plait {
namespace {

Optimizer optimizer_of(const Job& job) {
  return {.kind = job.optimizer,
          .beta1 = job.betas.at(0),
          .beta2 = job.betas.at(1),
          .eps = job.eps,
          .weight_decay = job.weight_decay,
          .clip = job.clip,
          .moments = job.moments.value_or(DType::fp32)};
}

// Along dp and cp the first rank has the largest shares, and stands for the others.
std::vector<Footprint> footprints_of(const Program& program, const FootprintOptions& options) {
  std::map<std::pair<int, int>, Footprint> known;
  std::vector<Footprint> footprints;
  for (int rank = 0; rank < rank_count(program.mesh); ++rank) {
    const Place place = place_of(program.mesh, rank);
    const auto [entry, is_new] = known.try_emplace({place.pp, place.tp});
    if (is_new) entry->second = footprint_of(program, place, options);
    footprints.push_back(entry->second);
  }
  return footprints;
}

std::vector<Bytes> peaks_of(const std::vector<Footprint>& footprints, TransportKind transport) {
  std::vector<Bytes> peaks;
  Bytes together = footprints.front().process;
  for (const Footprint& footprint : footprints) {
    peaks.push_back(footprint.total());
    together += footprint.total() - footprint.process;
  }
  if (transport == TransportKind::threads) peaks.assign(peaks.size(), together);
  return peaks;
}

}  // namespace

CompiledJob compile_job(const Job& job, std::string_view config, std::int64_t rows) {
  const Strategy strategy = strategy_of(job, rows);
  const Graph model =
      build_model(config, {.dtype = *job.precision,
                           .batch = *job.dp * divide_up(rows, *job.dp * strategy.micro_batches),
                           .seq = round_up(*job.seq, length_multiple(strategy)),
                           .dropout = job.dropout});

  CompiledJob compiled{.strategy = strategy,
                       .program = compile(model, optimizer_of(job), strategy)};
  compiled.footprints =
      footprints_of(compiled.program, {.on_gpu = job.device == DeviceKind::cuda,
                                       .threads = static_cast<int>(*job.threads),
                                       .offload_target = strategy.offload_target});
  compiled.peaks = peaks_of(compiled.footprints, *job.transport);
  return compiled;
}

}  // namespace plait
