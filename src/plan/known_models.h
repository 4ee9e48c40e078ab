// The shapes of well-known models, so that planning for them needs no download.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

std::vector<std::string> known_model_names();

// A config.json with the model's sizes. It serves for planning only: settings that cost nothing,
// such as the rotary base, are left out. Case and a Hub owner, as in "Qwen/Qwen2.5-7B", are
// ignored.
std::optional<std::string> known_model_config(std::string_view name);

}  // namespace plait
