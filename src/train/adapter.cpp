#include "train/adapter.h"

#include <algorithm>
#include <set>

#include "io/json.h"
#include "io/tensor_set.h"
#include "train/data/labels.h"
#include "train/data/model_source.h"
#include "train/disk.h"

namespace plait {
namespace {

constexpr const char* config_name = "adapter_config.json";

// What the job did to its base model, for which PEFT's config has no place.
constexpr const char* notes_name = "plait_adapter.json";
constexpr int notes_version = 1;

void take_base_model(Job& job) {
  if (job.adapter)
    refuse("--model {} is an adapter, and so is --adapter; give its base model", *job.model);
  job.adapter = job.model;
  read_json(Path(*job.adapter) / config_name, [&](const Json& config) {
    job.model = config.at("base_model_name_or_path").get<std::string>();
    if (config.value("revision", Json()).is_string()) job.revision = config["revision"];
  });
  if (!could_be_hub_name(*job.model) && !is_there(*job.model)) {
    refuse(
        "the adapter {0} was trained on {1}, which is not there; give its base as --model, with "
        "--adapter {0}",
        *job.adapter, *job.model);
  }
}

// A template that the adapter was given lies in its folder, with the tokenizer.
void take_notes(Job& job) {
  const Path folder = *job.adapter;
  const Path path = folder / notes_name;
  if (!std::filesystem::exists(path)) return;
  read_json(path, [&](const Json& notes) {
    if (notes.at("version") != notes_version)
      refuse("{} is of a later version; update Plait", path.string());
    const std::vector<std::string> trained = notes.at("labels");
    if (job.labels.empty()) job.labels = trained;
    require_places_kept(trained, job.labels);
    if (job.chat_template || !notes.contains("chat_template")) return;
    const std::string name = notes["chat_template"];
    job.chat_template = name == "own" || name == "none" ? name : folder.string();
  });
}

// The fingerprint of the weights that an adapter was trained on. Null if it is not known.
Json base_of(const Path& adapter) {
  if (!std::filesystem::exists(adapter / notes_name)) return nullptr;
  return read_json(adapter / notes_name,
                   [](const Json& notes) { return notes.value("base", Json()); });
}

// Null if there is none. Earlier versions of transformers kept it among the tokenizer's settings.
Json template_in(const Path& folder) {
  const Path own_file = folder / "chat_template.jinja";
  const Path settings = folder / "tokenizer_config.json";
  if (std::filesystem::exists(own_file)) return read_text(own_file);
  if (!std::filesystem::exists(settings)) return nullptr;
  return read_json(settings, [](const Json& all) { return all.value("chat_template", Json()); });
}

Lora read_adapter(const Path& folder) {
  Lora lora = read_json(folder / config_name, [&](const Json& config) {
    const Json plain = {{"peft_type", "LORA"},
                        {"bias", "none"},
                        {"use_dora", false},
                        {"use_rslora", false},
                        {"lora_bias", false},
                        {"rank_pattern", Json::object()},
                        {"alpha_pattern", Json::object()},
                        {"layer_replication", nullptr},
                        {"alora_invocation_tokens", nullptr}};
    for (const auto& [key, usual] : plain.items()) {
      if (config.value(key, Json()).is_null() || config[key] == usual) continue;
      refuse("{} has {} = {}, and Plait knows only plain LoRA; merge the adapter with PEFT first",
             (folder / config_name).string(), key, config[key].dump());
    }
    // The other starts change the base model too.
    if (const Json start = config.value("init_lora_weights", Json());
        start.is_string() && start != "gaussian") {
      refuse("{} began with {}, and Plait knows only plain LoRA; merge it with PEFT first",
             folder.string(), start.dump());
    }
    return Lora{.rank = config.at("r"),
                .alpha = config.at("lora_alpha"),
                .dropout = config.value("lora_dropout", 0.0),
                .adapts_parameters = !config.value("target_parameters", Json()).empty()};
  });

  if (lora.dropout < 0 || lora.dropout >= 1) {
    refuse("{} has lora_dropout = {}; use a rate from 0 to below 1",
           (folder / config_name).string(), lora.dropout);
  }

  // The config may choose its layers by patterns, but the file names each.
  const TensorSetReader stored(folder, adapter_stem);
  for (const auto& [name, tensor] : stored.tensors()) {
    if (!name.starts_with(adapter_prefix) || !name.ends_with(lora_down)) continue;
    lora.targets.push_back(
        name.substr(adapter_prefix.size(), name.size() - adapter_prefix.size() - lora_down.size()));
  }
  if (lora.rank < 1 || lora.targets.empty())
    refuse("{} adapts no linear layer; give a LoRA adapter", folder.string());
  return lora;
}

Json task_type(Task task) {
  switch (task) {
    case Task::causal_lm: return "CAUSAL_LM";
    case Task::seq2seq: return "SEQ_2_SEQ_LM";
    case Task::classification: return "SEQ_CLS";
    default: return nullptr;
  }
}

bool is_in_classifier(const Parameter& parameter) {
  return parameter.name.starts_with("classifier.");
}

// If PEFT is told the task, it wants all of a classifier in the file.
bool adapts_classifier(const Graph& model) {
  return std::ranges::any_of(model.parameters, [](const Parameter& parameter) {
    return is_in_classifier(parameter) && parameter.frozen;
  });
}

// PEFT saves whole the modules that are trained and have no adapter.
Json whole_modules(const Graph& model) {
  const bool is_head_whole = !adapts_classifier(model);
  std::set<std::string> modules;
  for (const Parameter& parameter : model.parameters) {
    const std::string& name = parameter.name;
    if (parameter.frozen || name.ends_with(lora_down) || name.ends_with(lora_up)) continue;
    modules.insert(is_head_whole && is_in_classifier(parameter) ? "classifier"
                                                                : name.substr(0, name.rfind('.')));
  }
  return modules.empty() ? Json() : Json(modules);
}

}  // namespace

bool is_adapter(const Path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / config_name, ignored);
}

void resolve_adapter(Job& job) {
  if (job.model && is_adapter(*job.model)) take_base_model(job);

  const bool has_options = job.lora_alpha || job.lora_dropout || !job.lora_targets.empty();
  if (job.adapter) {
    if (!is_adapter(*job.adapter))
      refuse("--adapter {} has no {}; give a folder that PEFT or Plait wrote", *job.adapter,
             config_name);
    if (job.lora_rank || has_options)
      refuse(
          "the adapter {} has its own rank, alpha and targets; leave out the --lora flags and a "
          "job file's keys of those names, or give the base model",
          *job.adapter);
    job.adapter = std::filesystem::canonical(*job.adapter);
    take_notes(job);
  } else if (job.lora_rank) {
    job.lora_alpha = job.lora_alpha.value_or(2 * *job.lora_rank);
    job.lora_dropout = job.lora_dropout.value_or(0);
  } else if (has_options) {
    refuse("--lora-alpha, --lora-dropout and --lora-targets describe an adapter; add --lora-rank");
  }
  if (job.from_scratch && (job.adapter || job.lora_rank)) {
    refuse("LoRA would freeze the random weights of --from-scratch; leave out one or the other");
  }
}

void take_adapters_template(Job& job, const Path& model_folder) {
  if (!job.adapter || job.chat_template) return;
  if (std::filesystem::exists(Path(*job.adapter) / notes_name)) return;
  const Json own = template_in(*job.adapter);
  if (!own.is_null() && own != template_in(model_folder)) job.chat_template = job.adapter;
}

std::optional<Lora> lora_of(const Job& job) {
  if (job.adapter) return read_adapter(*job.adapter);
  if (!job.lora_rank) return std::nullopt;
  return Lora{.rank = *job.lora_rank,
              .alpha = *job.lora_alpha,
              .dropout = *job.lora_dropout,
              .targets = job.lora_targets};
}

void warn_of_other_base(const Job& job, const Path& model_folder) {
  const Json trained_on = base_of(job.adapter.value());
  if (trained_on.is_null()) return;

  Job plain = job;
  plain.adapter.reset();
  const std::string config = read_model_config(model_folder);
  const std::vector<Parameter> parameters = build_model(config, {}).parameters;
  const StartingWeights base(plain, model_folder, parameters, model_facts(config).base_prefix);
  if (trained_on == fingerprint(base, parameters)) return;
  warn(
      "the adapter {} was trained on other weights than {} has now; to name its base, give --model "
      "and --adapter",
      *job.adapter, *job.model);
}

void warn_of_other_task(const Path& adapter) {
  const Json task = read_json(adapter / config_name,
                              [](const Json& config) { return config.value("task_type", Json()); });
  if (task != "TOKEN_CLS" && task != "QUESTION_ANS") return;
  warn(
      "the adapter {} is for {}, which Plait lacks, so it gets another head than it was trained "
      "with",
      adapter.string(), task.get<std::string>());
}

std::string describe_adapter(const Path& adapter) {
  const Lora lora = read_adapter(adapter);
  return text("rank {}, alpha {} and dropout {}", lora.rank, lora.alpha, lora.dropout);
}

void require_same_adapter(const Identity& run, const Job& job) {
  const std::optional<std::string> before = recorded_adapter(run);
  if (!before) return;
  if (!job.adapter) refuse("the run began with an adapter; name that with --adapter");
  if (const std::string now = describe_adapter(*job.adapter); now != before) {
    refuse("the run began with an adapter of {}, and {} has {}; give the --adapter as it was then",
           *before, *job.adapter, now);
  }
}

std::map<std::string, std::string> adapter_files(const Job& job, const Graph& model, Task task,
                                                 const Identity& run) {
  const Lora lora = lora_of(job).value();
  Json config = {{"peft_type", "LORA"},
                 {"task_type", adapts_classifier(model) ? Json() : task_type(task)},
                 {"base_model_name_or_path", *job.model},
                 {"revision", or_null(job.revision)},
                 {"r", lora.rank},
                 {"lora_alpha", lora.alpha},
                 {"lora_dropout", job.dropout.value_or(lora.dropout)},
                 {"bias", "none"},
                 {"modules_to_save", whole_modules(model)},
                 {"inference_mode", true}};
  for (const auto& [weight, has_inputs_first] : adapted_weights(model)) {
    config["target_modules"].push_back(weight.substr(0, weight.rfind('.')));
    config["fan_in_fan_out"] = has_inputs_first;
  }

  Json notes = {{"version", notes_version}, {"labels", job.labels}};
  notes["base"] = job.adapter ? base_of(*job.adapter) : Json(starting_fingerprint(run));
  if (job.chat_template) notes["chat_template"] = *job.chat_template;
  return {{config_name, json_file_text(config)}, {notes_name, json_file_text(notes)}};
}

}  // namespace plait
