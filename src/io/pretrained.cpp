#include "io/pretrained.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "io/json.h"

namespace plait {
namespace {

using StoredNames = std::multimap<std::string, std::string>;  // by their plain names

TensorSetReader open_weights(const Path& folder) {
  if (has_tensor_set(folder, "model")) return {folder, "model"};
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
  if (!owner.ends_with("LayerNorm") && !owner.ends_with("layer_norm")) return name;
  if (name.ends_with(".gamma")) return owner + ".weight";
  return name.ends_with(".beta") ? owner + ".bias" : name;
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

StoredChanges read_stored_changes(const Path& folder) {
  if (!std::filesystem::exists(folder / stored_changes_name)) return {};
  return read_json(folder / stored_changes_name, [](const Json& changes) {
    return StoredChanges{changes.at("stored_vocab"), changes.at("other_classes")};
  });
}

// The parameter as it is stored, which is with fewer rows if the vocabulary has grown.
Parameter as_stored(Parameter parameter, const StoredTensor& tensor, const StoredChanges& changes) {
  const bool has_a_row_for_each_word =
      !tensor.shape.empty() && tensor.shape[0] == changes.stored_vocab;
  if (has_a_row_for_each_word && parameter.stored_shape[0] > changes.stored_vocab) {
    parameter.stored_shape[0] = changes.stored_vocab;
  }
  return parameter;
}

std::vector<float> mean_row(const TensorSetReader& stored, const std::string& name,
                            const Parameter& parameter) {
  const std::int64_t rows = parameter.stored_shape[0];
  std::vector<float> row(parameter.count() / rows);
  std::vector<double> sum(row.size());
  for (std::int64_t index = 0; index < rows; ++index) {
    stored.read(name, index * std::ssize(row), row);
    std::ranges::transform(sum, row, sum.begin(), std::plus());
  }
  std::ranges::transform(sum, row.begin(), [&](double total) { return total / rows; });
  return row;
}

void require_fit(const Path& folder, const std::string& name, const StoredTensor& tensor,
                 const Parameter& parameter) {
  if (!tensor.dtype() && (!tensor.has_integers() || parameter.integer_type.empty())) {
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
    refuse(
        "{} has no config.json; give --model a folder that save_pretrained wrote, or a run's "
        "model/",
        folder.string());
  }
  return read_python_json(config);
}

// Earlier versions of transformers wrote an object.
std::string tokenizer_setting(const Path& folder, const std::string& name) {
  const Path file = folder / "tokenizer_config.json";
  if (!std::filesystem::exists(file)) return {};
  return read_json(file, [&](const Json& settings) {
    const Json value = settings.value(name, Json());
    if (value.is_null()) return std::string();
    return (value.is_object() ? value.at("content") : value).get<std::string>();
  });
}

void write_stored_changes(const Path& folder, const StoredChanges& changes) {
  write_text(folder / stored_changes_name,
             json_file_text({{"stored_vocab", changes.stored_vocab},
                             {"other_classes", changes.other_classes}}));
}

PretrainedWeights::PretrainedWeights(const Path& folder, std::span<const Parameter> parameters,
                                     std::string_view base_prefix)
    : stored_(open_weights(folder)) {
  const StoredTensors& tensors = stored_.tensors();
  const StoredChanges changes = read_stored_changes(folder);
  stored_vocab_ = changes.stored_vocab;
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
    const bool is_other_head = changes.other_classes && parameter.may_be_new &&
                               tensors.at(first).shape != parameter.stored_shape;
    if (is_other_head) continue;

    const Parameter stored = as_stored(parameter, tensors.at(first), changes);
    for (const std::string& copy : copies) {
      require_fit(folder, copy, tensors.at(copy), stored);
      if (copy != first && !same_values(stored_, first, copy, stored.count())) {
        refuse(
            "{} stores different values for '{}' and '{}', which its config.json makes one weight; "
            "set \"tie_word_embeddings\" to false there to train both (in T5, also "
            "\"scale_decoder_outputs\" to true), or remove one of them",
            folder.string(), first, copy);
      }
    }
    stored_name_of_[parameter.name] = first;
    if (stored != parameter) new_row_of_[parameter.name] = mean_row(stored_, first, stored);
    if (const auto dtype = tensors.at(first).dtype()) elements_in[*dtype] += parameter.count();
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

bool PretrainedWeights::has_new_words(const Parameter& parameter) const {
  if (stored_vocab_ == 0 || !has(parameter)) return false;
  const auto& shape = stored_.tensors().at(stored_name_of_.at(parameter.name)).shape;
  return !shape.empty() && shape[0] == stored_vocab_;
}

void PretrainedWeights::read(const Parameter& parameter, std::int64_t begin,
                             std::span<float> values) const {
  const std::string& name = stored_name_of_.at(parameter.name);
  const auto grown = new_row_of_.find(parameter.name);
  if (grown == new_row_of_.end()) {
    stored_.read(name, begin, values);
    return;
  }

  const std::vector<float>& row = grown->second;
  const std::int64_t stored_end = stored_.tensors().at(name).shape[0] * std::ssize(row);
  const auto old = std::clamp<std::int64_t>(stored_end - begin, 0, std::ssize(values));
  if (old > 0) stored_.read(name, begin, values.first(old));
  for (std::int64_t i = old; i < std::ssize(values); ++i) values[i] = row[(begin + i) % row.size()];
}

}  // namespace plait
