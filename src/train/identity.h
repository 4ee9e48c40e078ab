// What makes two runs the same job: all that decides their result, and nothing else.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "train/data/stop_tokens.h"
#include "train/job.h"
#include "train/weights.h"

namespace plait {

// Each key names its part as a message would, such as "--lr". Files count by their contents, so a
// model or its data may move.
using Identity = std::map<std::string, std::string>;

// For a resolved job.
Identity identity_of(const Job& job, std::string_view config_json, const std::string& data,
                     const std::string& weights);

// Samples every parameter, which tells two models apart without reading either in full.
std::string fingerprint(const StartingWeights& weights, std::span<const Parameter> parameters);
std::string starting_fingerprint(const Identity& identity);
std::string data_fingerprint(const Identity& identity);

// The token that ends the answers of the data's chats, at which an export must stop. It follows
// from the data, so it is recorded and never compared.
void record_stop_token(Identity& identity, std::int64_t token);
StopTokens recorded_stop_tokens(const Identity& identity);

// The files of the tokenizer and the image processor, which an export copies. A run may go on with
// others that give the same data, so only an export compares them. An older record has no answer.
void record_preprocessing(Identity& identity, const Path& model_folder);
bool had_other_preprocessing(const Identity& identity, const Path& model_folder);

// The settings of the adapter that the run began with, which no flag has. An older record has none.
void record_adapter(Identity& identity, const std::string& settings);
std::optional<std::string> recorded_adapter(const Identity& identity);

// Without those three records, and under SGD without AdamW's settings.
Identity compared_part(Identity identity);

// In words, such as "--lr was 0.1 and is now 0.2". Empty if the two are the same.
std::string describe_changes(const Identity& before, const Identity& now);

// The same, for the model's config alone.
std::string describe_config_changes(const Identity& before, std::string_view config_json);

}  // namespace plait
