// The tokens at which transformers' `generate` ends an answer.
#pragma once

#include <cstdint>
#include <vector>

#include "io/file.h"

namespace plait {

using StopTokens = std::vector<std::int64_t>;

// Those that the folder's generation_config.json names, or without that file, its config.json.
StopTokens stop_tokens_of(const Path& folder);

bool stops_at_each(const Path& folder, const StopTokens& tokens);

// Writes the model's generation config into `out`, with `added` before its own stop tokens. Writes
// nothing if it stops at each.
void add_stop_tokens(const Path& folder, const StopTokens& added, const Path& out);

}  // namespace plait
