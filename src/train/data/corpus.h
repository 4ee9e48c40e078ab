// From what the user gave as --data to token files, by way of a cache.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/token_file.h"
#include "models/model.h"
#include "train/data/images.h"
#include "train/data/reading.h"

namespace plait {

struct Corpus {
  Path model_folder;
  ModelFacts facts;
  std::vector<Path> sources;     // the user's files, and names on the Hub
  std::vector<TokenFile> files;  // one for each source
  std::vector<Images> images;    // one for each source too, if the model reads them
  ReadingNotes notes;            // of all sources

  // Depends on the tokens, the pixels and their order alone, not on where the files are or when
  // they changed.
  [[nodiscard]] std::string fingerprint() const;
};

// `paths` are files, folders or globs. `on_tokenize` hears of each file that is not in the cache,
// before the work on it starts. Several processes or threads may do this at once: one of them
// tokenizes, and the others wait.
Corpus prepare_corpus(std::span<const std::string> paths, const Path& model_folder,
                      const ModelFacts& facts, const RowReading& reading = {},
                      const std::function<void(const Path&)>& on_tokenize = {});

}  // namespace plait
