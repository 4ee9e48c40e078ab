// The text side of generation, which is Python's: it tokenizes the prompts and spells the answers.
#pragma once

#include <string>
#include <vector>

#include "train/data/python.h"
#include "train/generate/decoder.h"
#include "train/generate/generate.h"

namespace plait {

// What every rank needs to know.
struct Prompts {
  std::vector<Prompt> rows;  // a masked LM's prompt has one for each mask
  TokenIds stops;

  static Prompts from_json(const std::string& json);
};

class Scribe {
 public:
  Scribe(const Job& job, const GenerateOptions& options, const Path& model_folder, Task task);

  // As JSON.
  [[nodiscard]] const std::string& prompts() const { return prompts_; }

  // The text of `answer`, as it goes on from `prompt`. A classifier's answer is one class.
  std::string spell(const TokenIds& prompt, const TokenIds& answer);

 private:
  PythonCall python_;
  std::string prompts_;
};

}  // namespace plait
