// `plait export`: finds the checkpoint, and the model that it was trained from.
#pragma once

#include "io/file.h"
#include "train/settings.h"

namespace plait {

// `source` is a checkpoint, or a run's folder for its last one. `flags` may describe the model and
// set the type; the run's job.toml supplies what they do not. With `merges`, an adapter is added
// into its base model, and `source` may be an adapter's folder too. Returns what was exported.
Path export_command(const Path& source, const Path& destination, const Flags& flags, bool merges);

}  // namespace plait
