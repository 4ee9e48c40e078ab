// What a job's settings of columns, labels and chat templates mean for its data and its model.
#pragma once

#include "io/file.h"
#include "train/data/reading.h"
#include "train/job.h"

namespace plait {

RowReading reading_of(const Job& job);

// The folder of the model as the job trains it: with safetensors if its weights are needed, with
// the job's chat template and its adapter's stop tokens, and as a classifier if it is an encoder
// and the data has labels. Resolves `labels`, and makes the path of a template absolute.
Path adapt_model(Job& job, const Path& folder, bool with_weights);

}  // namespace plait
