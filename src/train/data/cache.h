// Where tokens and converted models wait between runs: PLAIT_CACHE, or else plait/ in the user's
// cache folder. An entry appears whole or not at all.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace plait {

Path cache_root();

// The way out for an entry that is damaged.
constexpr std::string_view remake_entry = "delete it, and it is made again";

// The part of the cache for one kind of work, such as "tokens", done in one way.
class CacheShelf {
 public:
  // `settings` hold all that decides the result, apart from an entry's own source.
  CacheShelf(std::string_view kind, std::string_view settings);

  // Depends on the contents and the extension of `source`, and not on where it is.
  [[nodiscard]] Path entry_for(const Path& source, std::string_view extension) const;

  // Waits for other writers, and keeps them out while the result lives. It only saves work: where
  // the file system has no locks, all writers store the same bytes.
  [[nodiscard]] File lock() const;

  // The entry of this name. If it is missing, `make` writes a file or folder at the given path.
  Path find_or_make(const Path& name, const std::function<void(const Path&)>& make) const;

 private:
  Path folder_;
};

// Changes with the model's config and its tokenizer.
std::string tokenizer_key(const Path& model_folder);

// Changes with its tokenizer and its image processor, and not with its config.
std::string preprocessing_key(const Path& model_folder);

// `make` writes a file or folder at the given path, which then becomes the entry.
void write_entry(const Path& entry, const std::function<void(const Path&)>& make);

}  // namespace plait
