#include "train/data_settings.h"

#include "base/error.h"
#include "io/pretrained.h"
#include "models/config.h"
#include "models/model.h"
#include "train/data/adapt_model.h"
#include "train/data/image_folder.h"
#include "train/data/labels.h"
#include "train/import_model.h"
#include "train/launch.h"

namespace plait {
namespace {

ChatUse chat_use_of(const Job& job) {
  if (!job.chat_template) return ChatUse::questions;
  return job.chat_template == "none" ? ChatUse::none : ChatUse::all;
}

Path with_template_of(Job& job, const Path& folder) {
  if (chat_use_of(job) != ChatUse::all || job.chat_template == "own") return folder;

  std::error_code ignored;
  if (job.chat_template != "chatml" && std::filesystem::exists(*job.chat_template, ignored)) {
    job.chat_template = std::filesystem::canonical(*job.chat_template);
  }
  return with_chat_template(folder, *job.chat_template);
}

Path with_adapters_ends(const Job& job, const Path& folder) {
  if (!job.adapter || classifier_for(read_model_config(folder))) return folder;
  return with_stop_tokens(with_adapters_eos(folder, *job.adapter), stop_tokens_of(*job.adapter));
}

void warn_of_other_problem(const Path& folder) {
  const std::string problem = Config::parse(read_model_config(folder))["problem_type"].word("");
  if (problem.empty() || problem == single_label_problem) return;
  warn("the model was trained for {}, but its result will choose one class for each row", problem);
}

Path with_classes_of(Job& job, const Path& folder) {
  if (job.label_column == "none" && classifier_for(read_model_config(folder)) &&
      (!job.labels.empty() || !lacks_classes(folder))) {
    refuse("--label-column none keeps a masked LM one, but this model classifies; leave it out");
  }

  const bool may_have_labels = !job.data.empty() && job.label_column != "none";
  if (job.labels.empty() && may_have_labels && reads_images(read_model_config(folder))) {
    job.labels = new_image_classes(job.data, folder);
  } else if (job.labels.empty() && may_have_labels && lacks_classes(folder)) {
    job.labels = find_labels(job.data, reading_of(job));
    if (job.labels.empty() && job.label_column) {
      refuse("the data has no labels for --label-column {}; leave it out", *job.label_column);
    }
  }
  if (job.labels.empty()) return folder;
  if (!job.from_scratch) require_places_kept(trained_classes(folder), job.labels);
  if (!job.from_scratch && speaks_for_job()) warn_of_other_problem(folder);
  return with_classes(folder, job.labels);
}

}  // namespace

RowReading reading_of(const Job& job) {
  RowReading reading{.chats = chat_use_of(job), .seq = job.seq.value_or(0), .date = job.chat_date};
  const auto name = [&](const char* role, const std::optional<std::string>& column) {
    if (column) reading.columns[role] = *column;
  };
  name("text", job.text_column);
  name("text_pair", job.text_pair_column);
  name("prompt", job.prompt_column);
  name("completion", job.completion_column);
  name("messages", job.messages_column);
  if (job.label_column != "none") name("label", job.label_column);
  return reading;
}

Path adapt_model(Job& job, const Path& folder, bool with_weights) {
  Path readable = with_weights ? with_safetensors(folder) : folder;
  if (job.adapter) readable = with_adapters_tokens(with_import(job, readable), *job.adapter);

  // A template needs the model's facts, and may then change its vocabulary.
  const Path templated =
      with_template_of(job, job.chat_template ? with_import(job, readable) : readable);
  const Path ended = with_adapters_ends(job, templated);
  return with_import(job, with_image_size(with_classes_of(job, ended), job.imports));
}

}  // namespace plait
