#include "train/weights.h"

#include <algorithm>

#include "base/error.h"
#include "train/adapter.h"
#include "train/import_model.h"

namespace plait {
namespace {

std::string name_in_adapter(const Parameter& parameter) {
  return std::string(adapter_prefix) + parameter.name;
}

}  // namespace

StartingWeights::StartingWeights(const Job& job, const Path& model_folder,
                                 std::span<const Parameter> parameters,
                                 std::string_view base_prefix)
    : constants_(open_constants(model_folder)),
      base_(open_base(job, model_folder, parameters, base_prefix)) {
  if (job.adapter) {
    StoredTensors unused = adapter_.emplace(*job.adapter, adapter_stem).tensors();
    for (const Parameter& parameter : parameters) {
      const auto stored = unused.extract(name_in_adapter(parameter));
      if (stored ? stored.mapped().shape != parameter.stored_shape
                 : parameter.name.ends_with(lora_up)) {
        refuse(
            "the adapter {} has no {} that fits {}; give the --model and --labels that it was "
            "trained with",
            *job.adapter, parameter.name, *job.model);
      }
      if (stored && !parameter.aliases.empty()) {
        refuse(
            "the adapter {} replaces {}, which is tied to {}, and PEFT would part the two; merge "
            "it with PEFT first",
            *job.adapter, parameter.name, parameter.aliases.front());
      }
    }
    if (!unused.empty()) {
      refuse("the adapter {} holds {}, for which the model has no place; merge it with PEFT first",
             *job.adapter, unused.begin()->first);
    }
  }

  for (const Parameter& parameter : parameters) {
    if (parameter.frozen && !has(parameter)) {
      refuse(
          "{} lacks {}, which would stay random; give a model that has it, or first train it, "
          "without LoRA or --freeze",
          *job.model, parameter.name);
    }
    if (parameter.frozen && base_.has_new_words(parameter)) {
      refuse(
          "the chat template adds tokens, whose embeddings are frozen; start from a chat "
          "model, or train without LoRA or --freeze");
    }
  }
}

PretrainedWeights StartingWeights::open_base(const Job& job, const Path& model_folder,
                                             std::span<const Parameter> parameters,
                                             std::string_view base_prefix) const {
  std::vector<Parameter> stored(parameters.begin(), parameters.end());
  std::erase_if(stored, [&](const Parameter& parameter) { return is_constant(parameter); });
  return {weights_folder(job, model_folder, stored, base_prefix), stored, base_prefix};
}

bool StartingWeights::is_constant(const Parameter& parameter) const {
  return constants_ && constants_->tensors().contains(parameter.name);
}

bool StartingWeights::is_in_adapter(const Parameter& parameter) const {
  return adapter_ && adapter_->tensors().contains(name_in_adapter(parameter));
}

bool StartingWeights::has(const Parameter& parameter) const {
  return is_in_adapter(parameter) || is_constant(parameter) || base_.has(parameter);
}

void StartingWeights::read(const Parameter& parameter, std::int64_t begin,
                           std::span<float> values) const {
  if (is_in_adapter(parameter)) {
    adapter_->read(name_in_adapter(parameter), begin, values);
  } else if (is_constant(parameter)) {
    constants_->read(parameter.name, begin, values);
  } else {
    base_.read(parameter, begin, values);
  }
}

std::vector<Parameter> trained_among(std::span<const Parameter> parameters) {
  std::vector<Parameter> trained(parameters.begin(), parameters.end());
  std::erase_if(trained, [](const Parameter& parameter) { return parameter.frozen; });
  return trained;
}

}  // namespace plait
