// From a checkpoint to a folder that transformers or PEFT opens.
#pragma once

#include "io/file.h"
#include "train/identity.h"
#include "train/settings.h"

namespace plait {

// The folder from which a run's exports take their config and tokenizer. A base model may have a
// chat template and not stop where that ends an answer; once it has learnt chats, it must.
Path export_source(const Path& model_folder, const Identity& run);

// Writes the model, or the adapter if the job has LoRA. It streams the weights, so it needs neither
// the ranks nor memory for the model. Replaces a folder that is at `destination`.
void export_model(const Job& job, const Path& checkpoint, const Path& model_folder,
                  const Path& destination);

// `plait export`. `source` is a checkpoint, or a run's folder for its last one. `flags` may
// describe the model and set the type; the run's job.toml supplies what they do not. With `merges`,
// an adapter is added into its base model, and `source` may be an adapter's folder too. Returns
// what was exported.
Path export_command(const Path& source, const Path& destination, const Flags& flags, bool merges);

}  // namespace plait
