// Ranks on several hosts each read their own program, job and data. These checks refuse to go on
// unless all have read the same. All ranks call each together; the executor compares their
// programs.
#pragma once

#include "comm/communicator.h"
#include "train/state.h"

namespace plait {

// The version of Plait, the settings, the model and the data. Paths may differ.
void require_same_job(const PreparedRun& run, Transport& transport);

// The same for a model that is used and not trained.
void require_same_identity(const Identity& identity, Transport& transport);

// Every rank must see what rank 0 writes into --out, unless the run saves nothing.
void require_shared_folder(const Job& job, Transport& transport);

void require_same_start(const Start& start, Transport& transport);

}  // namespace plait
