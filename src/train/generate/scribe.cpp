#include "train/generate/scribe.h"

#include <algorithm>
#include <iterator>

#include "io/json.h"
#include "train/data_settings.h"

namespace plait {
namespace {

std::vector<std::string> arguments_of(const Job& job, const Path& model_folder, Task task) {
  std::vector<std::string> arguments = {"converse", "--model=" + model_folder.string(),
                                        text("--task={}", name_of(task))};
  if (job.chat_template)
    arguments.emplace_back(job.chat_template == "none" ? "--chats=none" : "--chats=all");
  std::ranges::copy(reading_of(job).column_arguments(), std::back_inserter(arguments));
  return arguments;
}

}  // namespace

Prompts Prompts::from_json(const std::string& json) {
  const Json all = Json::parse(json);
  Prompts prompts{.stops = all.at("stops")};
  for (const Json& row : all.at("rows")) {
    prompts.rows.push_back({.ids = row.at("ids"),
                            .types = row.at("types"),
                            .pick = row.at("pick"),
                            .number = row.at("number")});
  }
  return prompts;
}

Scribe::Scribe(const Job& job, const GenerateOptions& options, const Path& model_folder, Task task)
    : python_(arguments_of(job, model_folder, task)) {
  const Json request = {
      {"texts", options.prompts}, {"files", options.prompt_files}, {"system", options.system}};
  python_.send(request.dump(-1, ' ', true, Json::error_handler_t::replace));
  prompts_ = python_.next_line();
}

std::string Scribe::spell(const TokenIds& prompt, const TokenIds& answer) {
  python_.send(Json::array({prompt, answer}).dump());
  return Json::parse(python_.next_line());
}

}  // namespace plait
