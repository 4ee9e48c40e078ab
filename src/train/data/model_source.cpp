#include "train/data/model_source.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "io/export.h"
#include "train/data/python.h"

namespace plait {

bool could_be_hub_name(const std::string& model) {
  return !model.empty() && model.find_first_of("/.~-") != 0 && !model.ends_with('/') &&
         std::ranges::count(model, '/') <= 1;
}

Path resolve_model(const ModelSource& source) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(source.model, ignored);

  if (std::filesystem::is_directory(status)) {
    if (!source.revision.empty()) {
      refuse("--revision {} applies to a name on the Hub, but {} is a folder; leave it out",
             source.revision, source.model);
    }
    return source.model;
  }
  if (std::filesystem::exists(status)) {
    refuse("--model {} is a file; give the folder that holds config.json", source.model);
  }
  if (!could_be_hub_name(source.model)) {
    refuse("--model {}: there is no such folder; give one, or a Hub name such as {}", source.model,
           "openai-community/gpt2");
  }

  std::vector<std::string> arguments = {"download", source.model};
  if (!source.revision.empty()) arguments.push_back("--revision=" + source.revision);
  if (source.weights) arguments.emplace_back("--weights");
  arguments.emplace_back("--files");
  arguments.insert(arguments.end(), companion_files.begin(), companion_files.end());
  arguments.insert(arguments.end(), tokenizer_patterns.begin(), tokenizer_patterns.end());
  return PythonCall(arguments).next_line();
}

}  // namespace plait
