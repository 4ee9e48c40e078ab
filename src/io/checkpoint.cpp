#include "io/checkpoint.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <future>
#include <sstream>
#include <thread>

#include "io/checksum.h"
#include "io/inherit.h"

namespace plait {
namespace {

constexpr std::string_view step_prefix = "step-";

// These keep a fast disk busy, in a few MiB of memory.
constexpr unsigned most_verifying_threads = 8;
constexpr std::int64_t verified_elements = 1 << 17;

// N, if the name is exactly step-N.
std::optional<std::int64_t> step_named(std::string_view name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  name.remove_prefix(step_prefix.size());
  std::int64_t step = -1;
  std::from_chars(name.data(), name.data() + name.size(), step);
  return step >= 0 && name == std::to_string(step) ? std::optional(step) : std::nullopt;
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

std::uint64_t stored_checksum(const TensorSetReader& slot, const std::string& name) {
  const std::int64_t count = slot.tensors().at(name).bytes.size() / size_of(DType::fp32);
  std::uint64_t sum = 0;
  std::vector<float> values;
  for (std::int64_t begin = 0; begin < count; begin += verified_elements) {
    values.resize(std::min(verified_elements, count - begin));
    slot.read(name, begin, values);
    sum += checksum_of(values, begin);
  }
  return sum;
}

void verify_slot(const Path& checkpoint, const std::string& slot_name,
                 const Checksums::mapped_type& sums) {
  const TensorSetReader slot(checkpoint, slot_name);
  const std::vector<std::pair<std::string, std::uint64_t>> tensors(sums.begin(), sums.end());

  std::atomic<std::size_t> next = 0;
  const auto verify_some = [&] {
    for (std::size_t i = next++; i < tensors.size(); i = next++) {
      const auto& [name, sum] = tensors[i];
      const auto found = slot.tensors().find(name);
      if (found == slot.tensors().end() || found->second.dtype() != DType::fp32)
        refuse("its {} has no '{}' of fp32", slot_name, name);
      if (stored_checksum(slot, name) != sum)
        refuse("'{}' in its {} does not match its checksum", name, slot_name);
    }
  };

  std::vector<std::future<void>> threads(
      std::clamp(std::thread::hardware_concurrency(), 1U, most_verifying_threads));
  for (auto& thread : threads) thread = std::async(std::launch::async, verify_some);
  for (auto& thread : threads) thread.get();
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
    for (const Parameter& parameter : parameters) checksums_[slot][parameter.name] = 0;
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
  inherit_access(folder_, staging_);
  for (const auto& [name, slot] : slots_) slot.create();
}

void CheckpointWriter::write(std::string_view slot, const Parameter& parameter, std::int64_t begin,
                             std::span<const float> values) {
  const std::string slot_name(slot);
  slots_.at(slot_name).write(parameter.name, begin, values);
  checksums_.at(slot_name).at(parameter.name) += checksum_of(values, begin);
}

Path CheckpointWriter::receipt_of(int rank) const { return staging_ / text("receipt-{}", rank); }

void CheckpointWriter::finish(int rank) {
  for (auto& [name, slot] : slots_) slot.finish();
  if (rank == 0) return;

  std::string receipt;
  for (const auto& [slot, tensors] : checksums_) {
    for (const auto& [name, sum] : tensors) receipt += text("{}\n", sum);
  }
  replace_text(receipt_of(rank), receipt);
}

bool CheckpointWriter::collect(int rank) {
  // NFS remembers for a while that a name was missing, but lists a folder afresh.
  if (std::ranges::count(list_folder(staging_), receipt_of(rank)) == 0) return false;

  std::istringstream receipt(read_text(receipt_of(rank)));
  for (auto& [slot, tensors] : checksums_) {
    for (auto& [name, sum] : tensors) {
      std::uint64_t part = 0;
      if (!(receipt >> part)) fail("{} is damaged", receipt_of(rank).string());
      sum += part;
    }
  }
  remove_tree(receipt_of(rank));
  return true;
}

void CheckpointWriter::commit() const {
  write_manifest(staging_, manifest_, checksums_);

  // An older checkpoint of this step may have had other shards, or moments that this one lacks.
  std::vector<std::string> stems = {"exp_avg", "exp_avg_sq"};
  for (const auto& [name, slot] : slots_) stems.push_back(name);
  inherit_files(folder_, staging_, [&](const Path& file) {
    return std::ranges::any_of(stems, [&](auto& stem) { return is_in_tensor_set(file, stem); });
  });
  replace_folder(staging_, folder_);
}

void verify_checkpoint(const Path& checkpoint, std::string_view only_slot) {
  const Checksums checksums = read_checksums(checkpoint);
  try {
    for (const auto& [slot, sums] : checksums) {
      if (only_slot.empty() || slot == only_slot) verify_slot(checkpoint, slot, sums);
    }
    if (!checksums.empty() || !only_slot.empty()) return;
    for (const Path& path : list_folder(checkpoint)) {
      if (path.extension() == ".safetensors") read_safetensors_header({path, File::Mode::read});
    }
  } catch (const InputError& error) {
    // The advice that follows the cause is about downloads.
    const std::string message = error.what();
    throw DamagedCheckpoint(checkpoint, message.substr(0, message.rfind("; ")));
  }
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

bool CheckpointReader::has(std::string_view slot, const Parameter& parameter) const {
  return slots_.at(std::string(slot)).tensors().contains(parameter.name);
}

void CheckpointReader::read(std::string_view slot, const Parameter& parameter, std::int64_t begin,
                            std::span<float> values) const {
  slots_.at(std::string(slot)).read(parameter.name, begin, values);
}

// A folder gets its name only once it is whole, and loses it before anything in it is deleted.
std::map<std::int64_t, Path> list_checkpoints(const Path& checkpoints) {
  std::map<std::int64_t, Path> by_step;
  for (const Path& folder : list_folder(checkpoints)) {
    const std::optional<std::int64_t> step = step_named(folder.filename().string());
    if (!step) continue;
    if (std::filesystem::exists(folder / manifest_name) || has_tensor_set(folder, "weight") ||
        has_tensor_set(folder, "exp_avg") || has_tensor_set(folder, "exp_avg_sq")) {
      by_step[*step] = folder;
    }
  }
  return by_step;
}

std::optional<Path> last_checkpoint(const Path& checkpoints) {
  const auto by_step = list_checkpoints(checkpoints);
  if (by_step.empty()) return std::nullopt;
  return by_step.rbegin()->second;
}

Path set_aside(const Path& checkpoint) {
  Path aside = text("{}.damaged", checkpoint.string());
  for (int copy = 2; std::filesystem::exists(aside); ++copy)
    aside = text("{}.damaged-{}", checkpoint.string(), copy);
  move_into_place(checkpoint, aside);
  return aside;
}

void remove_checkpoint(const Path& checkpoint) {
  const Path doomed = hidden_beside(checkpoint, "deleted");
  remove_tree(doomed);
  move_into_place(checkpoint, doomed);
  remove_tree(doomed);
}

void prune_checkpoints(const Path& checkpoints, std::int64_t keep) {
  auto by_step = list_checkpoints(checkpoints);
  for (; std::ssize(by_step) > std::max<std::int64_t>(keep, 1); by_step.erase(by_step.begin()))
    remove_checkpoint(by_step.begin()->second);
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
