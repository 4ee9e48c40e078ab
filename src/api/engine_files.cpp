// An engine's weights and checkpoints on the disk.
#include <algorithm>
#include <array>
#include <cmath>

#include "api/engine_state.h"
#include "base/error.h"
#include "io/export.h"
#include "io/inherit.h"
#include "io/pretrained.h"
#include "models/imported.h"
#include "train/disk.h"
#include "train/weights.h"

namespace plait {
namespace {

constexpr std::string_view weights_stem = "model";

// Files from an earlier save that had other shards would be read in place of the new ones.
void move_weights(const Path& staging, const Path& folder) {
  std::vector<Path> stale = list_folder(folder);
  for (const Path& file : list_folder(staging)) {
    inherit_access(folder / file.filename(), file);
    move_into_place(file, folder / file.filename());
    std::erase(stale, folder / file.filename());
  }
  for (const Path& file : stale) {
    if (is_in_tensor_set(file, weights_stem)) remove_tree(file);
  }
  remove_tree(staging);
}

// Only Plait's own architectures have one that transformers reads.
void write_config(const ModelDefinition& model, DType dtype, const Path& folder) {
  if (model.writer || is_imported(model.config)) return;
  write_text(folder / "config.json",
             exported_config(model.config, model_facts(model.config).architecture, dtype));
}

WeightReader untrained_from(const WeightSource& source) {
  return [&source](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
    if (source && source(parameter, begin, values)) return;
    refuse("'{}' is not trained, so the engine cannot save it; pass its source", parameter.name);
  };
}

void require_finite(const Slice& slice) {
  if (std::ranges::all_of(slice.values, [](float value) { return std::isfinite(value); })) return;
  fail("the {} of '{}' is not finite, so nothing was saved; resume from an earlier checkpoint",
       slice.slot, slice.parameter.name);
}

// The caller's model may hold its copy in 16 bits.
bool is_copy(std::span<const float> given, std::span<const float> saved) {
  std::vector<std::byte> stored(saved.size_bytes());
  std::vector<float> rounded(saved.size());
  return std::ranges::any_of(std::array{DType::fp32, DType::bf16, DType::fp16}, [&](DType dtype) {
    narrow(saved, dtype, stored.data());
    widen(stored.data(), dtype, rounded);
    return std::ranges::equal(given, rounded);
  });
}

// A later checkpoint would lack what this one has learnt in a weight that is now frozen.
void require_as_saved(const Parameter& parameter, const CheckpointReader& reader,
                      const WeightSource& frozen) {
  constexpr std::int64_t block = 1 << 18;
  for (std::int64_t begin = 0; begin < parameter.count(); begin += block) {
    std::vector<float> saved(std::min(block, parameter.count() - begin));
    std::vector<float> given(saved.size());
    reader.read("weight", parameter, begin, saved);
    if (frozen(parameter, begin, given) && is_copy(given, saved)) continue;
    refuse(
        "the checkpoint has trained '{}', which is now frozen at other values; leave it trainable, "
        "or start from the weights that it had at that step",
        parameter.name);
  }
}

// Tensors that only the checkpoint has would be lost by a later save in its place.
void require_same_names(const Path& checkpoint, std::span<const Parameter> parameters) {
  Checksums stored = read_checksums(checkpoint);
  const bool lists_all = !stored["weight"].empty();
  for (const Parameter& parameter : parameters) {
    if (stored["weight"].erase(parameter.name) > 0 || parameter.frozen || !lists_all) continue;
    refuse("{} lacks '{}', which the model that saved it did not train; freeze that to resume",
           checkpoint.string(), parameter.name);
  }
  if (stored["weight"].empty()) return;
  refuse("{} holds '{}', which this model lacks; resume it with the model that saved it",
         checkpoint.string(), stored["weight"].begin()->first);
}

bool is_of_a_run(const Path& checkpoint) try {
  return !read_manifest(checkpoint).job.empty();
} catch (const DamagedCheckpoint&) {
  return false;  // which must not stand in the way of a save
}

void check_neighbours(const Path& checkpoints, std::int64_t step) {
  const std::map<std::int64_t, Path> others = list_checkpoints(checkpoints);
  if (others.empty()) return;
  const auto& [last_step, last] = *others.rbegin();
  if (is_of_a_run(last)) {
    refuse("{} belongs to a run of `plait train`, which could not go on; save to another folder",
           checkpoints.string());
  }
  if (last_step > step) {
    warn("{} is later than step {}, so `resume` will take it unless it is deleted", last.string(),
         step);
  }
}

}  // namespace

WeightSource weights_in(const Path& folder, std::span<const Parameter> parameters,
                        const std::string& base_prefix) {
  return [stored = std::make_shared<const PretrainedWeights>(folder, parameters, base_prefix)](
             const Parameter& parameter, std::int64_t begin, std::span<float> values) {
    if (!stored->has(parameter)) return false;
    stored->read(parameter, begin, values);
    return true;
  };
}

void Engine::save_weights(const Path& folder, DType dtype, std::span<const Parameter> parameters,
                          const WeightSource& others) {
  state_->begin_reading("save_weights");
  if (dtype == DType::int64) refuse("weights cannot be saved as int64; use fp32, bf16 or fp16");
  if (parameters.empty()) parameters = this->parameters();
  const std::vector<Parameter> trained = trained_among(this->parameters());
  const Path staging = folder / ".weights.partial";
  const auto new_writer = [&] { return TensorSetWriter(staging, weights_stem, parameters, dtype); };

  state_->ranks->attempt([&](LocalRank& rank) {
    if (!rank.leads()) return;
    remove_tree(staging);
    make_folder(staging);
    new_writer().create();
    if (!is_there(folder / "config.json")) write_config(state_->model, dtype, staging);
  });
  state_->ranks->attempt([&](LocalRank& rank) {
    TensorSetWriter writer = new_writer();
    rank.executor->store("weight", [&](const Slice& slice) {
      require_finite(slice);
      writer.write(slice.parameter.name, slice.begin, slice.values);
    });
    for (const Parameter& parameter : parameters) {
      if (rank.leads() && std::ranges::count(trained, parameter.name, &Parameter::name) == 0) {
        writer.copy(parameter, untrained_from(others));
      }
    }
    writer.finish();
  });
  state_->ranks->attempt([&](LocalRank& rank) {
    if (rank.leads()) move_weights(staging, folder);
  });
}

Path Engine::save(const Path& checkpoints) {
  state_->begin_reading(text("save after step {}", steps()));
  const std::vector<Parameter> trained = trained_among(parameters());
  const std::vector<std::string>& slots = state_->slots;
  CheckpointWriter first(checkpoints, state_->progress, trained, slots);

  state_->ranks->attempt([&](LocalRank& rank) {
    if (!rank.leads()) return;
    check_neighbours(checkpoints, steps());
    first.begin();
  });
  state_->ranks->attempt([&](LocalRank& rank) {
    CheckpointWriter other(checkpoints, state_->progress, trained, slots);
    CheckpointWriter& writer = rank.leads() ? first : other;
    for (const std::string& slot : slots) {
      rank.executor->store(slot, [&](const Slice& slice) {
        require_finite(slice);
        writer.write(slot, slice.parameter, slice.begin, slice.values);
      });
    }
    writer.finish(rank.transport.rank());
  });
  state_->ranks->attempt([&](LocalRank& rank) {
    if (!rank.leads()) return;
    for (int other = 1; other < rank.transport.size(); ++other) {
      if (first.collect(other)) continue;
      fail("rank {}'s part of {} is not there; save to a folder that all ranks share", other,
           checkpoints.string());
    }
    first.commit();
  });
  return checkpoints / text("step-{}", steps());
}

Path Engine::check_resume(const Path& checkpoint, const WeightSource& frozen) {
  state_->ranks->require_all_at("resume");
  const std::optional<Path> found = std::filesystem::exists(checkpoint / manifest_name)
                                        ? checkpoint
                                        : last_checkpoint(checkpoint);
  if (!found) {
    refuse("there is no checkpoint in {}; name a folder that `save` wrote to", checkpoint.string());
  }

  const std::vector<Parameter> trained = trained_among(parameters());
  if (!frozen && trained.size() < parameters().size()) {
    refuse("no checkpoint holds the model's frozen weights; pass their source");
  }
  state_->ranks->attempt([&](LocalRank& rank) {
    if (rank.leads()) verify_checkpoint(*found);
  });
  require_same_names(*found, parameters());
  if (state_->slots.size() > 1 && !has_tensor_set(*found, "exp_avg")) {
    refuse("{} has no moments for AdamW; resume it with SGD, or take its weights alone",
           found->string());
  }
  const CheckpointReader reader(*found, trained, state_->slots);
  for (const Parameter& parameter : parameters()) {
    if (parameter.frozen && reader.has("weight", parameter)) {
      require_as_saved(parameter, reader, frozen);
    }
  }
  return *found;
}

void Engine::resume(const Path& checkpoint, const WeightSource& frozen) {
  const Path found = check_resume(checkpoint, frozen);
  Manifest progress = read_manifest(found);
  const CheckpointReader reader(found, trained_among(parameters()), state_->slots);

  load_weights([&](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
    if (parameter.frozen) return frozen(parameter, begin, values);
    reader.read("weight", parameter, begin, values);
    return true;
  });
  state_->is_half_loaded = true;
  state_->ranks->attempt([&](LocalRank& rank) {
    for (const std::string& slot : state_->slots) {
      if (slot == "weight") continue;
      rank.executor->load(slot, [&](const Slice& slice) {
        reader.read(slot, slice.parameter, slice.begin, slice.values);
      });
    }
  });
  state_->is_half_loaded = false;

  // The checkpoint may be from a run in another precision.
  if (job().precision != DType::fp16 || progress.loss_scale == 1) {
    progress.loss_scale = state_->progress.loss_scale;
  }
  progress.job.clear();
  state_->progress = std::move(progress);
  state_->evaluations_since_step = 0;
}

}  // namespace plait
