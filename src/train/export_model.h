// From a checkpoint to a folder that transformers or PEFT opens.
#pragma once

#include <optional>

#include "io/file.h"
#include "train/identity.h"
#include "train/job.h"

namespace plait {

// The folder from which a run's exports take their config and tokenizer. A base model may have a
// chat template and not stop where that ends an answer; once it has learnt chats, it must.
Path export_source(const Path& model_folder, const Identity& run);

// Whether an export has weights that only the starting model holds.
bool export_needs_start(const Job& job, const Path& model_folder);

// Writes the model, or the adapter if the job has LoRA. It streams the weights, so it needs neither
// the ranks nor memory for the model. Replaces a folder that is at `destination`.
void export_model(const Job& job, const Path& checkpoint, const Path& model_folder,
                  const Path& destination);

// Writes the base model with an adapter added in: the checkpoint's, or else the job's own.
void export_merged(const Job& job, const std::optional<Path>& checkpoint, const Path& model_folder,
                   const Path& destination);

}  // namespace plait
