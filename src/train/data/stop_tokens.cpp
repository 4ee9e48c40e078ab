#include "train/data/stop_tokens.h"

#include <algorithm>

#include "io/json.h"
#include "train/data/python.h"

namespace plait {
namespace {

constexpr const char* file_name = "generation_config.json";
constexpr const char* key = "eos_token_id";

StopTokens listed_in(const Json& settings) {
  const Json tokens = settings.value(key, Json());
  if (tokens.is_null()) return {};
  return tokens.is_array() ? tokens : Json::array({tokens});
}

StopTokens listed_in_file(const Path& file) {
  return std::filesystem::exists(file) ? read_json(file, listed_in) : StopTokens();
}

// Once the file exists, transformers takes nothing from the config, so a new one starts from that.
Json generation_config(const Path& folder) {
  if (std::filesystem::exists(folder / file_name)) {
    return read_json(folder / file_name, [](Json settings) { return settings; });
  }
  return Json::parse(PythonCall({"generation-config", "--model=" + folder.string()}).next_line());
}

}  // namespace

StopTokens stop_tokens_of(const Path& folder) {
  const Path file = folder / file_name;
  return listed_in_file(std::filesystem::exists(file) ? file : folder / "config.json");
}

bool stops_at_each(const Path& folder, const StopTokens& tokens) {
  if (tokens.empty()) return true;  // even if the model's file is damaged
  const StopTokens own = stop_tokens_of(folder);
  return std::ranges::all_of(
      tokens, [&](std::int64_t token) { return std::ranges::count(own, token) > 0; });
}

void add_stop_tokens(const Path& folder, const StopTokens& added, const Path& out) {
  if (stops_at_each(folder, added)) return;
  Json settings = generation_config(folder);
  settings.erase("_from_model_config");  // or transformers would make it again from the config

  const StopTokens own =
      settings.contains(key) ? listed_in(settings) : listed_in_file(folder / "config.json");
  StopTokens tokens;
  for (const StopTokens& some : {added, own}) {
    for (const std::int64_t token : some) {
      if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
  }
  settings[key] = tokens;
  write_text(out / file_name, json_file_text(settings));
}

}  // namespace plait
