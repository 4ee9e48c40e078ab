#include "train/sync/island.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <string>

#include "train/offload_folder.h"
#include "train/sync/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

struct StepNote {
  double loss = 0;  // summed over the island's labels
  double grad_norm = 0;
  double seconds = 0;
  bool trained = false;
  bool applied = false;
};

struct ScoreNote {
  double loss = 0;
  double accuracy = 0;
};

}  // namespace

Island::Island(const PreparedRun& run, const Start& start, Executor& executor, Device& device,
               Transport& world)
    : run_(run),
      executor_(executor),
      device_(device),
      world_(world),
      sync_(sync_of(run.job)),
      index_(world.rank() / rank_count(run.program.mesh)),
      slots_(checkpoint_slots(run.job)),
      step_(start.manifest.step),
      weights_(executor.own_weights()),
      outer_(sync_, run.scoring.has_value(), weights_.pieces(), offload_folder(run.job), device),
      rounds_(sync_, run.program.graph.parameters, weights_, outer_, device, world) {
  load_state(start.checkpoint ? Island::state() : state_of(executor), run, start);
  rounds_.start_after(step_);
}

template <typename Note>
std::vector<Note> Island::gather(const Note& own) {
  const int ranks = rank_count(run_.program.mesh);
  const bool speaks = world_.rank() % ranks == 0;
  const std::vector<std::string> all =
      world_.share({reinterpret_cast<const char*>(&own), speaks ? sizeof own : 0});

  std::vector<Note> notes(sync_.islands);
  for (std::size_t island = 0; island < notes.size(); ++island)
    std::memcpy(&notes[island], all[island * ranks].data(), sizeof(Note));
  return notes;
}

StepResult Island::step(const StepData& data, double rate, Manifest& state,
                        std::vector<Activity>* timeline) {
  const bool is_trial = state.step == run_.job.steps;  // whose update is thrown away
  step_ = state.step + 1;
  state.island_updates.resize(sync_.islands);
  if (!is_trial) rounds_.before_step(step_);
  const Clock::time_point began = Clock::now();

  // With nothing to learn from, momentum and weight decay would still move the weights.
  StepResult result;
  if (data.island_labels > 0) {
    const StepSettings settings = {.rate = rate,
                                   .update = state.island_updates[index_] + 1,
                                   .labels = data.island_labels,
                                   .loss_scale = state.loss_scale};
    result = executor_.step(data.micro_batches, settings, timeline);
  }

  const Clock::time_point computed = Clock::now();
  if (!is_trial) rounds_.after_step(step_);
  const std::vector<StepNote> notes =
      gather(StepNote{.loss = result.loss * static_cast<double>(data.island_labels),
                      .grad_norm = result.grad_norm,
                      .seconds = Seconds(computed - began).count(),
                      .trained = data.island_labels > 0,
                      .applied = result.applied});

  result.loss = 0;
  for (std::size_t island = 0; island < notes.size(); ++island) {
    const StepNote& note = notes[island];
    result.loss += note.loss / static_cast<double>(std::max<std::int64_t>(data.labels, 1));
    if (std::isnan(note.grad_norm) || note.grad_norm > result.grad_norm)
      result.grad_norm = note.grad_norm;
    result.island_seconds.push_back(note.seconds);
    result.applied = result.applied && note.applied;
    state.island_updates[island] += note.trained && note.applied ? 1 : 0;
  }
  result.sync_seconds = Seconds(Clock::now() - computed).count();
  return result;
}

Scores Island::evaluate(const Dataset& data, const ReplicaShare& share) {
  const bool differs = !rounds_.agree_after(step_);
  if (differs) {
    rounds_.average([&](const WeightPiece& piece, std::span<float> mean) {
      weights_.read(piece, outer_.read(Outer::aside, piece));
      outer_.write_back(Outer::aside, piece);
      weights_.write(piece, mean);
    });
  }
  Scores scores = plait::evaluate(executor_, data, share);
  if (differs) {
    for (const WeightPiece& piece : weights_.pieces())
      weights_.write(piece, outer_.read(Outer::aside, piece));
  }

  // Each island has divided its sums by the labels of all.
  ScoreNote total;
  for (const ScoreNote& note : gather(ScoreNote{scores.loss, scores.accuracy.value_or(0)})) {
    total.loss += note.loss;
    total.accuracy += note.accuracy;
  }
  scores.loss = total.loss;
  if (scores.accuracy) scores.accuracy = total.accuracy;
  return scores;
}

StateAccess Island::state() {
  StateAccess access = state_of(executor_);
  access.slots = slot_names(run_.job);
  access.load = std::bind_front(&Island::load, this);
  access.store = std::bind_front(&Island::store, this);
  return access;
}

const CheckpointSlot& Island::slot_named(std::string_view name) const {
  return *std::ranges::find(slots_, name, &CheckpointSlot::name);
}

void Island::load(std::string_view name, const Visitor& fill) {
  const CheckpointSlot& slot = slot_named(name);
  if (slot.is_mean() || slot.island.value_or(index_) != index_) return;
  if (!slot.array) return executor_.load(slot.inner, fill);

  for (const WeightPiece& piece : weights_.pieces()) {
    weights_.show_all(piece, outer_.read(*slot.array, piece), fill);
    outer_.write_back(*slot.array, piece);
  }
}

// The first island writes what all have in common.
void Island::store(std::string_view name, const Visitor& take) {
  const CheckpointSlot& slot = slot_named(name);
  if (slot.is_mean()) return store_mean(take);
  if (slot.island.value_or(0) != index_) return;
  if (!slot.array) return executor_.store(slot.inner, take);

  // A GPU's rank has room for a copy, and so need not hold up its next update.
  const bool lasts = outer_.is_in_memory() && device_.kind() == DeviceKind::cpu;
  for (const WeightPiece& piece : weights_.pieces()) {
    weights_.show_once(piece, outer_.read(*slot.array, piece), [&](Slice slice) {
      slice.lasts = lasts;
      take(slice);
    });
  }
}

void Island::store_mean(const Visitor& take) {
  if (!rounds_.agree_after(step_)) {
    rounds_.average([&](const WeightPiece& piece, std::span<float> mean) {
      if (index_ == 0) weights_.show_once(piece, mean, take);
    });
  } else if (index_ == 0) {
    executor_.store("weight", take);
  }
}

}  // namespace plait
