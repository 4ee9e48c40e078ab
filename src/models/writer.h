// A model that a program defines, in place of one that a config.json names.
#pragma once

#include <functional>
#include <string_view>

#include "models/model.h"

namespace plait {

// It is called for many sizes, perhaps from several threads, and its graph is as `build_model`'s.
using ModelWriter = std::function<Graph(const ModelOptions&)>;

// The writer's model if there is a writer, and otherwise the config's.
inline Graph build_model(const ModelWriter& writer, std::string_view config_json,
                         const ModelOptions& options) {
  return writer ? writer(options) : build_model(config_json, options);
}

}  // namespace plait
