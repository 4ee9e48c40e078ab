// From a checkpoint to a folder that transformers opens.
#pragma once

#include "io/file.h"
#include "train/settings.h"

namespace plait {

// Streams the weights, so it needs neither the ranks nor memory for the model. Replaces a folder
// that is at `destination`.
void export_model(const Path& checkpoint, const Path& model_folder, const Path& destination,
                  DType dtype);

// `plait export`. `source` is a checkpoint, or a run's folder for its last one. `flags` may set the
// model, its revision and the type; the run's job.toml supplies those that it does not. Returns the
// checkpoint.
Path export_command(const Path& source, const Path& destination, const Flags& flags);

}  // namespace plait
