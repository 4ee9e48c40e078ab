// Writes answers to stdout, in the order of their prompts and as early as that allows.
#pragma once

#include <span>
#include <string>

#include "train/generate/scribe.h"

namespace plait {

struct Answer {
  TokenIds tokens;  // without the stop token
  bool is_done = false;
  bool is_stopped = false;  // by a stop token, and not by a limit
};

class Printer {
 public:
  Printer(Scribe& scribe, bool as_json, Task task)
      : scribe_(scribe), as_json_(as_json), task_(task) {}

  // Call it whenever the answers to a batch have grown, until all are done.
  void show(std::span<const Prompt> prompts, std::span<const Answer> answers);

  // An encoder's likeliest classes or words.
  void show(const Prompt& prompt, std::span<const TokenOdds> odds);

 private:
  Scribe& scribe_;
  bool as_json_;
  Task task_;
  std::size_t next_ = 0;     // the first of the batch's answers that is not written in full
  std::size_t written_ = 0;  // of its bytes
};

}  // namespace plait
