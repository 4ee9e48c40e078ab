#include "train/state.h"

#include <ranges>

#include "runtime/initialize.h"
#include "train/loss_scale.h"
#include "train/run_folder.h"

namespace plait {
namespace {

Start fresh_start(const PreparedRun& run) {
  const double scale = run.job.precision == DType::fp16 ? LossScale::initial : 1;
  return {.manifest = {.loss_scale = scale, .job = run.identity}};
}

}  // namespace

StateAccess state_of(Executor& executor) {
  return {.slots = executor.slots(),
          .load = std::bind_front(&Executor::load, &executor),
          .store = std::bind_front(&Executor::store, &executor),
          .lend = std::bind_front(&Executor::lend, &executor)};
}

Start find_sound_start(const PreparedRun& run) {
  const auto by_step = list_checkpoints(RunPaths{run.job.out}.checkpoints());
  if (by_step.empty()) return fresh_start(run);

  std::vector<std::pair<Path, std::string>> damaged;
  for (const auto& [step, checkpoint] : std::views::reverse(by_step)) {
    try {
      verify_checkpoint(checkpoint);
      const Manifest manifest = read_manifest(checkpoint);
      if (manifest.step == step) return {checkpoint, manifest, damaged};
      refuse("{} holds step {}; to go back to that, move this and the later checkpoints away",
             checkpoint.string(), manifest.step);
    } catch (const DamagedCheckpoint& error) {
      damaged.emplace_back(checkpoint, error.what());
    }
  }
  refuse("{}, and {}; restore it from a copy, or move {} away to train from the start",
         damaged.front().second,
         damaged.size() == 1 ? "there is none before it" : "so are all before it",
         RunPaths{run.job.out}.checkpoints().string());
}

void set_aside_damaged(const Start& start) {
  for (const auto& [checkpoint, cause] : start.damaged) {
    warn("{}; it is now {}, and the run goes on from {}", cause,
         set_aside(checkpoint).filename().string(), start.checkpoint->filename().string());
  }
}

Start find_start(const PreparedRun& run) {
  const std::optional<Path> checkpoint = last_checkpoint(RunPaths{run.job.out}.checkpoints());
  return checkpoint ? Start{checkpoint, read_manifest(*checkpoint)} : fresh_start(run);
}

void load_state(const StateAccess& state, const PreparedRun& run, const Start& start) {
  std::optional<CheckpointReader> checkpoint;
  if (start.checkpoint)
    checkpoint.emplace(*start.checkpoint, trained_among(run.program.graph.parameters), state.slots);

  for (const std::string& slot : checkpoint ? state.slots : std::vector<std::string>{"weight"}) {
    state.load(slot, [&](const Slice& slice) {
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

}  // namespace plait
