// From what the user gave as --model to a folder on this host.
#pragma once

#include <string>

#include "io/file.h"

namespace plait {

struct ModelSource {
  std::string model;     // a folder, or a name on the Hub
  std::string revision;  // empty for the default branch
  bool weights = true;   // false when the config and the tokenizer are enough
};

// A name on the Hub is NAME or OWNER/NAME.
bool could_be_hub_name(const std::string& model);

// A folder is returned as it is, with no Python. A name is downloaded into the Hub's cache, or
// found there. Several processes may do this at once.
Path resolve_model(const ModelSource& source);

}  // namespace plait
