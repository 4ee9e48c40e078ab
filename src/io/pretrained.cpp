#include "io/pretrained.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace plait {
namespace {

using StoredNames = std::multimap<std::string, std::string>;  // by their plain names

TensorSetReader open_weights(const Path& folder) {
  if (has_tensor_set(folder, "model")) return {folder, "model"};

  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (std::filesystem::exists(folder / pickle)) {
      refuse(
          "{} has its weights only as pytorch_model.bin, and Plait reads safetensors; open the "
          "model in transformers and write it again with save_pretrained",
          folder.string());
    }
  }
  refuse("{} has no model.safetensors; add the weights, or train with --from-scratch",
         folder.string());
}

// A name without what DistributedDataParallel, torch.compile, the class that saved it and BERT's
// TensorFlow past add to it.
std::string plain_name(std::string name, std::string_view base_prefix) {
  constexpr std::string_view compiled = "_orig_mod.";
  constexpr std::string_view distributed = "module.";

  for (auto at = name.find(compiled); at != std::string::npos; at = name.find(compiled)) {
    name.erase(at, compiled.size());
  }
  while (name.starts_with(distributed)) name.erase(0, distributed.size());
  if (name.starts_with(base_prefix)) name.erase(0, base_prefix.size());

  const std::string owner = name.substr(0, name.rfind('.'));
  if (name.ends_with("LayerNorm.gamma")) return owner + ".weight";
  if (name.ends_with("LayerNorm.beta")) return owner + ".bias";
  return name;
}

std::vector<std::string> copies_of(const Parameter& parameter, const StoredNames& stored,
                                   std::string_view base_prefix) {
  std::vector<std::string> names = {parameter.name};
  names.insert(names.end(), parameter.aliases.begin(), parameter.aliases.end());

  std::vector<std::string> copies;
  for (const std::string& name : names) {
    const auto [first, last] = stored.equal_range(plain_name(name, base_prefix));
    for (auto copy = first; copy != last; ++copy) copies.push_back(copy->second);
  }
  return copies;
}

void require_fit(const Path& folder, const std::string& name, const StoredTensor& tensor,
                 const Parameter& parameter) {
  if (!tensor.dtype()) {
    refuse("{} stores '{}' as {}; use a copy of the model in fp32, bf16 or fp16", folder.string(),
           name, tensor.type);
  }
  if (tensor.shape != parameter.stored_shape) {
    refuse("{} stores '{}' as {}, but its config.json implies {}; use the weights' own config",
           folder.string(), name, shape_text(tensor.shape), shape_text(parameter.stored_shape));
  }
}

bool same_values(const TensorSetReader& stored, const std::string& a, const std::string& b,
                 std::int64_t count) {
  constexpr std::int64_t block = 1 << 18;
  std::vector<float> first;
  std::vector<float> second;
  for (std::int64_t begin = 0; begin < count; begin += block) {
    first.resize(std::min(block, count - begin));
    second.resize(first.size());
    stored.read(a, begin, first);
    stored.read(b, begin, second);
    if (std::memcmp(first.data(), second.data(), first.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

}  // namespace

std::string read_model_config(const Path& folder) {
  const Path config = folder / "config.json";
  if (!std::filesystem::exists(config)) {
    refuse("{} has no config.json; give --model a folder that save_pretrained wrote",
           folder.string());
  }
  return read_text(config);
}

PretrainedWeights::PretrainedWeights(const Path& folder, std::span<const Parameter> parameters,
                                     std::string_view base_prefix)
    : stored_(open_weights(folder)) {
  const StoredTensors& tensors = stored_.tensors();
  StoredNames stored_names;
  for (const auto& [name, tensor] : tensors) {
    stored_names.emplace(plain_name(name, base_prefix), name);
  }

  std::vector<std::string> unfilled;
  std::map<DType, std::int64_t> elements_in;
  for (const Parameter& parameter : parameters) {
    const std::vector<std::string> copies = copies_of(parameter, stored_names, base_prefix);
    if (copies.empty()) {
      if (!parameter.may_be_new) unfilled.push_back(parameter.name);
      continue;
    }

    const std::string& first = copies.front();
    for (const std::string& copy : copies) {
      require_fit(folder, copy, tensors.at(copy), parameter);
      if (copy != first && !same_values(stored_, first, copy, parameter.count())) {
        refuse(
            "{} stores different values for '{}' and '{}', which its config.json makes one weight; "
            "set \"tie_word_embeddings\" to false there to train both, or remove one of them",
            folder.string(), first, copy);
      }
    }
    stored_name_of_[parameter.name] = first;
    elements_in[*tensors.at(first).dtype()] += parameter.count();
  }

  if (!unfilled.empty()) {
    refuse("{} lacks the weight '{}'{}; check that its config.json and weights belong together",
           folder.string(), unfilled.front(),
           unfilled.size() > 1 ? text(" and {} more", unfilled.size() - 1) : "");
  }
  for (const auto& [dtype, count] : elements_in) {
    if (!elements_in.contains(dtype_) || count > elements_in.at(dtype_)) dtype_ = dtype;
  }
}

bool PretrainedWeights::has(const Parameter& parameter) const {
  return stored_name_of_.contains(parameter.name);
}

void PretrainedWeights::read(const Parameter& parameter, std::int64_t begin,
                             std::span<float> values) const {
  stored_.read(stored_name_of_.at(parameter.name), begin, values);
}

}  // namespace plait
