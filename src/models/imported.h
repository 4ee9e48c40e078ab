// A model that python/plait/importing/ has written as the text of a graph.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"

namespace plait {

// The config of an imported model has the import's result under this key.
constexpr const char* import_key = "plait_import";

// Raise it, here and in the importer, whenever an older result would not do.
constexpr int import_version = 2;

// Whether src/models/ has a file for the config's architecture, or the config names none.
bool is_built_in(std::string_view config_json);

bool is_imported(std::string_view config_json);

// `classifier_for` an encoder that is not built in.
std::optional<std::string> imported_classifier(std::string_view config_json);

// `reads_images` for a model that is not built in: a classifier of images, or what can become one.
bool imported_reads_images(std::string_view config_json);

// Binds the rows, the element type and the dropout. The lengths are those of the import.
Graph imported_graph(std::string_view graph_text, const ModelOptions& options);

// `build_model` and `model_facts` for a config that `is_imported`.
Graph imported_model(std::string_view config_json, const ModelOptions& options);
ModelFacts imported_facts(std::string_view config_json);

// Appends what transformers saves with an imported model although its loss does not read it.
std::vector<Parameter> with_unread(std::vector<Parameter> parameters, std::string_view config_json);

// How the import came out, and which ops are left to ATen.
std::string describe_import(std::string_view config_json);

}  // namespace plait
