// Brings in a transformers model that has no file in src/models/. Python exports its graph once,
// and the result joins the config of a folder in the cache, so later steps see an ordinary model.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/parameter.h"
#include "io/tensor_set.h"
#include "train/job.h"

namespace plait {

// Returns the folder as it is if its architecture is built in and the job does not say --import.
// Otherwise refuses what an imported model cannot do, and keeps the planner from choosing it.
Path with_import(Job& job, const Path& folder);

// The tensors of an imported model that transformers computes and does not save, if there are any.
std::optional<TensorSetReader> open_constants(const Path& folder);

// Where the starting weights are. For an imported model transformers writes them anew if it renames
// them as it loads them, or if they are to start at random.
Path weights_folder(const Job& job, const Path& folder, std::span<const Parameter> parameters,
                    std::string_view base_prefix);

}  // namespace plait
