#include "train/export_model.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "io/checkpoint.h"
#include "io/export.h"
#include "models/imported.h"
#include "models/model.h"
#include "runtime/initialize.h"
#include "train/adapter.h"
#include "train/batch_statistics.h"
#include "train/data/adapt_model.h"
#include "train/merge.h"
#include "train/weights.h"

namespace plait {
namespace {

constexpr float most_counted_updates = 32760;  // which even fp16 holds

void write_folder(const ExportOptions& options, std::span<const Parameter> parameters,
                  const WeightReader& read) {
  ExportWriter writer(options, parameters);
  try {
    writer.begin();
    for (const Parameter& parameter : parameters) writer.copy(parameter, read);
    writer.finish();
    writer.commit();
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(hidden_beside(options.destination, "partial"), ignored);
    throw;
  }
}

CheckpointReader open_checkpoint(const Job& job, const Path& checkpoint, const Path& model_folder,
                                 const Graph& model) {
  const Identity run = read_manifest(checkpoint).job;  // empty if an engine has saved it
  require_same_adapter(run, job);
  const std::string changes =
      run.empty() ? "" : describe_config_changes(run, read_model_config(model_folder));
  if (!changes.empty()) {
    refuse("{} was not trained from {}: {}; pass the --model that it was trained from",
           checkpoint.string(), model_folder.string(), changes);
  }
  if (had_other_preprocessing(run, model_folder)) {
    warn(
        "{} was trained with another tokenizer, chat template or image processor than the export "
        "gets; if that is not meant, pass the --model and any --chat-template as they were then",
        checkpoint.string());
  }
  verify_checkpoint(checkpoint, "weight");
  return {checkpoint, trained_among(model.parameters), std::array<std::string, 1>{"weight"}};
}

void require_same_start(const Job& job, const Path& checkpoint, const StartingWeights& start,
                        const Graph& model) {
  if (starting_fingerprint(read_manifest(checkpoint).job) == fingerprint(start, model.parameters))
    return;
  refuse("{} was trained on other weights than {}; pass the --model{} that it was trained from",
         checkpoint.string(), *job.model, job.adapter ? " and the --adapter" : "");
}

// An imported model is saved as transformers would: with what it never reads, and without
// constants.
std::vector<Parameter> as_saved(std::vector<Parameter> parameters, std::string_view config,
                                const StartingWeights& start) {
  std::erase_if(parameters, [&](const Parameter& each) { return start.is_constant(each); });
  for (Parameter unread : with_unread({}, config)) {
    unread.frozen = true;
    if (start.has(unread)) parameters.push_back(unread);
  }
  return parameters;
}

// PyTorch's batch norm counts its updates. It never reads the count, but misses it if it is absent.
constexpr std::string_view counter_name = "num_batches_tracked";

std::vector<Parameter> with_counters(std::vector<Parameter> parameters) {
  constexpr std::string_view mean_name = "running_mean";
  for (const Parameter& parameter : std::vector(parameters)) {
    const std::string& name = parameter.name;
    if (!parameter.statistic || !name.ends_with(mean_name)) continue;
    parameters.push_back(
        {.name = text("{}{}", name.substr(0, name.size() - mean_name.size()), counter_name),
         .frozen = parameter.frozen});
  }
  return parameters;
}

void export_adapter(const Graph& model, const CheckpointReader& trained,
                    const ExportOptions& options) {
  std::vector<Parameter> parameters = trained_among(model.parameters);
  for (Parameter& parameter : parameters) parameter.name.insert(0, adapter_prefix);

  write_folder(options, parameters,
               [&](Parameter parameter, std::int64_t begin, std::span<float> values) {
                 parameter.name.erase(0, adapter_prefix.size());
                 trained.read("weight", parameter, begin, values);
               });
}

}  // namespace

Path export_source(const Path& model_folder, const Identity& run) {
  return with_stop_tokens(model_folder, recorded_stop_tokens(run));
}

bool export_needs_start(const Job& job, const Path& model_folder) {
  const std::string config = read_model_config(model_folder);
  if ((job.from_scratch && !is_imported(config)) || lora_of(job)) return false;
  const Graph model = build_model(config, {.training = training_of(job)});
  return std::ranges::any_of(model.parameters, &Parameter::frozen) ||
         !with_unread({}, config).empty();
}

void export_model(const Job& job, const Path& checkpoint, const Path& model_folder,
                  const Path& destination) {
  const std::string config = read_model_config(model_folder);
  const ModelFacts facts = model_facts(config);
  const Graph model = build_model(config, {.lora = lora_of(job), .training = training_of(job)});
  const CheckpointReader trained = open_checkpoint(job, checkpoint, model_folder, model);
  const Manifest manifest = read_manifest(checkpoint);
  ExportOptions options{export_source(model_folder, manifest.job), destination, facts.architecture,
                        job.export_dtype.value_or(DType::fp32)};
  if (lora_of(job)) {
    options.adapter_files = adapter_files(job, model, facts.task, manifest.job);
    return export_adapter(model, trained, options);
  }

  std::optional<StartingWeights> start;
  if (export_needs_start(job, model_folder)) {
    start.emplace(job, model_folder, with_unread(model.parameters, config), facts.base_prefix);
    require_same_start(job, checkpoint, *start, model);
  }
  const float updates = std::min<float>(manifest.updates, most_counted_updates);

  write_folder(options,
               with_counters(start ? as_saved(model.parameters, config, *start) : model.parameters),
               [&](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
                 if (parameter.name.ends_with(counter_name)) {
                   values[0] = parameter.frozen ? 0 : updates;
                 } else if (!parameter.frozen) {
                   trained.read("weight", parameter, begin, values);
                 } else if (start) {
                   start->read(parameter, begin, values);
                 } else {
                   initialize(parameter, job.seed, begin, values);
                 }
               });
}

void export_merged(const Job& job, const std::optional<Path>& checkpoint, const Path& model_folder,
                   const Path& destination) {
  const std::optional<Lora> lora = lora_of(job);
  if (!lora)
    refuse("--merge adds a LoRA adapter into its model, and this run has none; leave it out");

  const std::string config = read_model_config(model_folder);
  const ModelFacts facts = model_facts(config);
  const Graph model = build_model(config, {.lora = lora});
  const StartingWeights start(job, model_folder, model.parameters, facts.base_prefix);
  std::optional<CheckpointReader> trained;
  if (checkpoint) trained.emplace(open_checkpoint(job, *checkpoint, model_folder, model));
  if (checkpoint) require_same_start(job, *checkpoint, start, model);

  const auto read = [&](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
    trained && !parameter.frozen ? trained->read("weight", parameter, begin, values)
                                 : start.read(parameter, begin, values);
  };
  const std::span plain(model.parameters.data(),
                        build_model(config, {}).parameters.size());  // the adapter's come last
  const Identity run = checkpoint ? read_manifest(*checkpoint).job : Identity();
  write_folder({export_source(model_folder, run), destination, facts.architecture,
                job.export_dtype.value_or(start.dtype())},
               plain, merging(model, lora->scale(), read));
}

}  // namespace plait
