// `plait generate`: a decoder's or T5's answers to prompts, or an encoder's predictions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "train/generate/sampling.h"
#include "train/job.h"

namespace plait {

struct GenerateOptions {
  std::vector<std::string> prompts;
  std::vector<std::string> prompt_files;
  std::string system;  // a chat's first message

  std::int64_t max_tokens = 256;
  Sampling sampling;
  std::vector<std::string> answer_flags;  // those that were given for these two, or for the seed
  bool as_json = false;
};

// Other ranks are started with `arguments`, which are this process's. Returns the exit status.
int generate(Job job, const GenerateOptions& options, const std::vector<std::string>& arguments);

}  // namespace plait
