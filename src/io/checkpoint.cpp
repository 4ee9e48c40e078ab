#include "io/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "io/json.h"

namespace plait {
namespace {

constexpr std::int64_t checkpoint_version = 1;
constexpr std::string_view manifest_name = "manifest.json";
constexpr std::string_view step_prefix = "step-";

// N, if the name is exactly step-N.
std::optional<std::int64_t> step_named(std::string_view name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  name.remove_prefix(step_prefix.size());
  std::int64_t step = -1;
  std::from_chars(name.data(), name.data() + name.size(), step);
  return step >= 0 && name == std::to_string(step) ? std::optional(step) : std::nullopt;
}

// A folder gets its name only once it is whole, and loses it before anything in it is deleted.
std::map<std::int64_t, Path> committed_checkpoints(const Path& checkpoints) {
  std::map<std::int64_t, Path> by_step;
  for (const Path& folder : list_folder(checkpoints)) {
    const std::optional<std::int64_t> step = step_named(folder.filename().string());
    if (step && std::filesystem::exists(folder / manifest_name)) by_step[*step] = folder;
  }
  return by_step;
}

std::string manifest_text(const Manifest& manifest) {
  Json stored;
  stored["version"] = checkpoint_version;
  stored["step"] = manifest.step;
  stored["updates"] = manifest.updates;
  stored["loss_scale"] = manifest.loss_scale;
  stored["steps_at_scale"] = manifest.steps_at_scale;
  stored["data"]["epoch"] = manifest.data.epoch;
  stored["data"]["row"] = manifest.data.row;
  stored["job"] = manifest.job;
  return json_file_text(stored);
}

void require_parameters(const TensorSetReader& slot, std::string_view slot_name,
                        std::span<const Parameter> parameters) {
  for (const Parameter& parameter : parameters) {
    const auto found = slot.tensors().find(parameter.name);
    if (found == slot.tensors().end() || found->second.shape != parameter.stored_shape ||
        found->second.dtype() != DType::fp32) {
      refuse("its {} has no '{}' of fp32 {}", slot_name, parameter.name,
             shape_text(parameter.stored_shape));
    }
  }
}

}  // namespace

CheckpointWriter::CheckpointWriter(const Path& checkpoints, Manifest manifest,
                                   std::span<const Parameter> parameters,
                                   std::span<const std::string> slots)
    : folder_(checkpoints / text("{}{}", step_prefix, manifest.step)),
      staging_(hidden_beside(folder_, "partial")),
      manifest_(std::move(manifest)) {
  for (const std::string& slot : slots) {
    slots_.try_emplace(slot, staging_, slot, parameters, DType::fp32);
  }
}

Bytes CheckpointWriter::size() const {
  Bytes total = 0;
  for (const auto& [name, slot] : slots_) total += slot.size();
  return total;
}

void CheckpointWriter::begin() const {
  remove_tree(staging_);
  make_folder(staging_);
  for (const auto& [name, slot] : slots_) slot.create();
}

void CheckpointWriter::write(std::string_view slot, const Parameter& parameter, std::int64_t begin,
                             std::span<const float> values) {
  slots_.at(std::string(slot)).write(parameter.name, begin, values);
}

void CheckpointWriter::finish() {
  for (auto& [name, slot] : slots_) slot.finish();
}

void CheckpointWriter::commit() const {
  write_text(staging_ / manifest_name, manifest_text(manifest_));
  replace_folder(staging_, folder_);
}

Manifest read_manifest(const Path& checkpoint) {
  return read_json(checkpoint / manifest_name, [&](const Json& stored) -> Manifest {
    if (const std::int64_t version = stored.at("version"); version != checkpoint_version) {
      refuse("{} is a checkpoint of version {}, and this Plait reads version {}; upgrade Plait",
             checkpoint.string(), version, checkpoint_version);
    }
    return {.step = stored.at("step"),
            .updates = stored.at("updates"),
            .loss_scale = stored.at("loss_scale"),
            .steps_at_scale = stored.at("steps_at_scale"),
            .data = {.epoch = stored.at("data").at("epoch"), .row = stored.at("data").at("row")},
            .job = stored.at("job")};
  });
}

CheckpointReader::CheckpointReader(const Path& checkpoint, std::span<const Parameter> parameters,
                                   std::span<const std::string> slots) {
  try {
    for (const std::string& slot : slots) {
      require_parameters(slots_.try_emplace(slot, checkpoint, slot).first->second, slot,
                         parameters);
    }
  } catch (const InputError& error) {
    refuse("the checkpoint {} cannot be used ({}); restore it, or move it away to go on without it",
           checkpoint.string(), error.what());
  }
}

void CheckpointReader::read(std::string_view slot, const Parameter& parameter, std::int64_t begin,
                            std::span<float> values) const {
  slots_.at(std::string(slot)).read(parameter.name, begin, values);
}

std::optional<Path> last_checkpoint(const Path& checkpoints) {
  const auto by_step = committed_checkpoints(checkpoints);
  if (by_step.empty()) return std::nullopt;
  return by_step.rbegin()->second;
}

void prune_checkpoints(const Path& checkpoints, std::int64_t keep) {
  auto by_step = committed_checkpoints(checkpoints);
  for (; std::ssize(by_step) > std::max<std::int64_t>(keep, 1); by_step.erase(by_step.begin())) {
    const Path& oldest = by_step.begin()->second;
    const Path doomed = hidden_beside(oldest, "deleted");
    remove_tree(doomed);
    move_into_place(oldest, doomed);
    remove_tree(doomed);
  }
}

void clear_checkpoint_leftovers(const Path& checkpoints) {
  for (const Path& path : list_folder(checkpoints)) {
    const std::string stem = path.stem().string();
    if ((path.extension() == ".partial" || path.extension() == ".deleted") &&
        stem.starts_with('.') && step_named(stem.substr(1))) {
      remove_tree(path);
    }
  }
}

}  // namespace plait
