// A scratch folder with a model, a token cache of its own and, until a test allows it, no Python.
#pragma once

#include <cstdlib>

#include "io/scratch.h"
#include "train/data/corpus.h"

namespace plait {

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

  ModelFacts facts = {.vocab = 257};
};

}  // namespace plait
