// A scratch folder with a model, a token cache of its own and, until a test allows it, no Python.
#pragma once

#include <cstdlib>

#include "io/scratch.h"
#include "train/data/corpus.h"

namespace plait {

constexpr std::string_view good_row = R"({"input_ids": [1, 2, 3]})";

class DataTest : public ScratchTest {
 protected:
  DataTest() {
    ::setenv("PLAIT_CACHE", (folder / "cache").c_str(), 1);
    forbid_python();
    put("model/config.json", R"({"model_type": "llama"})");
  }

  void forbid_python() { ::setenv("PLAIT_PYTHON", (folder / "no-python").c_str(), 1); }
  static void allow_python() { ::unsetenv("PLAIT_PYTHON"); }

  [[nodiscard]] Corpus prepare(const Path& path) const {
    return prepare_corpus(Names{path.string()}, folder / "model", facts);
  }

  [[nodiscard]] testing::AssertionResult refused(
      const Path& path, std::initializer_list<std::string_view> parts) const {
    return says(parts, [&] { std::ignore = prepare(path); });
  }

  [[nodiscard]] std::vector<Path> cached() const {
    std::vector<Path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder / "cache")) {
      if (entry.is_regular_file() && entry.path().filename() != "lock" &&
          entry.path().extension() != ".notes")
        files.push_back(entry);
    }
    return files;
  }

  ModelFacts facts = {.vocab = 257};
};

}  // namespace plait
