#include "train/state.h"

#include <algorithm>
#include <cmath>

#include "runtime/initialize.h"
#include "train/loss_scale.h"
#include "train/run_folder.h"

namespace plait {
namespace {

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// It is a barrier too.
bool true_on_all_ranks(Transport& transport, bool here) {
  return std::ranges::count(transport.share(here ? "yes" : "no"), "no") == 0;
}

}  // namespace

std::vector<std::string> slots_of(OptimizerKind optimizer) {
  if (optimizer == OptimizerKind::sgd) return {"weight"};
  return {"weight", "exp_avg", "exp_avg_sq"};
}

Start find_start(const PreparedRun& run) {
  if (const auto checkpoint = last_checkpoint(RunPaths{run.job.out}.checkpoints())) {
    return {checkpoint, read_manifest(*checkpoint)};
  }
  const double scale = run.job.precision == DType::fp16 ? LossScale::initial : 1;
  return {.manifest = {.loss_scale = scale, .job = run.identity}};
}

void load_state(Executor& executor, const PreparedRun& run, const Start& start) {
  std::optional<CheckpointReader> checkpoint;
  if (start.checkpoint)
    checkpoint.emplace(*start.checkpoint, trained_among(run.program.graph.parameters),
                       executor.slots());

  for (const std::string& slot :
       checkpoint ? executor.slots() : std::vector<std::string>{"weight"}) {
    executor.load(slot, [&](const Slice& slice) {
      if (checkpoint && !slice.parameter.frozen) {
        checkpoint->read(slot, slice.parameter, slice.begin, slice.values);
      } else if (run.weights && run.weights->has(slice.parameter)) {
        run.weights->read(slice.parameter, slice.begin, slice.values);
      } else {
        initialize(slice.parameter, run.job.seed, slice.begin, slice.values);
      }
    });
  }
}

bool save_state(Executor& executor, Transport& transport, const PreparedRun& run,
                const Manifest& manifest, const Path& checkpoints) {
  const RunPaths paths{run.job.out};
  const std::vector<std::string> slots = executor.slots();
  CheckpointWriter writer(checkpoints, manifest, trained_among(run.program.graph.parameters),
                          slots);
  const bool leads = transport.rank() == 0;

  if (leads) writer.begin();
  transport.share({});

  bool finite = true;
  for (const std::string& slot : slots) {
    executor.store(slot, [&](const Slice& slice) {
      finite = finite && all_finite(slice.values);
      writer.write(slot, slice.parameter, slice.begin, slice.values);
    });
  }
  writer.finish();

  // A rank that failed never gets here, so the commit never happens.
  if (!true_on_all_ranks(transport, finite)) return false;
  if (leads) {
    // A resumed run does not write these rows again, so they must outlast a power cut as well.
    File(paths.metrics(), File::Mode::update).finish();
    writer.commit();
  }
  transport.share({});
  return true;
}

}  // namespace plait
