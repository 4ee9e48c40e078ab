// A whole run, from the checks to the exported model.
#pragma once

#include <cstdint>
#include <string>

#include "io/file.h"
#include "train/job.h"

namespace plait {

// `plait train`. Returns the exit status.
int train(Job job);

// The hidden command with which `train` starts its ranks: `plait rank JOB.toml MODEL_FOLDER`. The
// job is resolved and its tokens are in the cache, so a rank needs no tokenizer and no Hub.
constexpr const char* rank_command = "rank";
int join_as_rank(const Path& job_file, const Path& model_folder);

// `plait prepare`. Returns a description of the data.
// The first `shown` documents come before that, with their trained tokens marked.
std::string prepare(Job job, std::int64_t shown);

}  // namespace plait
