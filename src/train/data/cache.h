// Where token files wait between runs: PLAIT_CACHE, or else plait/ in the user's cache folder.
#pragma once

#include <functional>
#include <optional>

#include "io/token_file.h"
#include "train/data/sources.h"

namespace plait {

// The part of the cache for one way of making tokens: one task, vocabulary and tokenizer.
class TokenCache {
 public:
  // Without a model's folder, it is for rows that need no tokenizer.
  TokenCache(const ModelFacts& facts, const std::optional<Path>& model_folder);

  // Depends on the contents of `source` and not on its name.
  [[nodiscard]] Path entry_for(const Path& source, SourceKind kind) const;

  // Waits for other writers, and keeps them out while the result lives. It only saves work: where
  // the file system has no locks, all writers store the same bytes.
  [[nodiscard]] File lock() const;

 private:
  Path folder_;
};

// Nothing if the entry is missing or damaged.
std::optional<TokenFile> open_entry(const Path& entry);

// The entry appears whole or not at all.
void write_entry(const Path& entry, Task task, const std::function<void(TokenFileWriter&)>& fill);

}  // namespace plait
