#include "cli/generate_command.h"

#include "base/error.h"
#include "train/generate/generate.h"
#include "train/inference_job.h"
#include "train/setting_kinds.h"

namespace plait {
namespace {

constexpr const char* examples = R"(Examples:
    plait generate run --prompt 'What is 17 times 3?'
    plait generate --model openai-community/gpt2 --prompt 'Once upon' --temperature 0.8 --top-p 0.9
    plait generate --model ./large --tp 2 --pp 2 --prompts questions.jsonl --json
)";

template <typename Kind, typename Value>
void read(const Arguments& arguments, const std::string& name, const Kind& kind, Value& value) {
  try {
    for (const std::string& word : arguments.own(name)) value = kind.parse(word);
  } catch (const InputError& error) {
    refuse("--{} {}", name, error.what());
  }
}

Sampling sampling_of(const Arguments& arguments) {
  const bool narrows = arguments.has("top-k") || arguments.has("top-p");
  Sampling sampling{.temperature = narrows ? 1.0 : 0.0};
  read(arguments, "temperature", Number{}, sampling.temperature);
  read(arguments, "top-k", WholeNumber{}, sampling.top_k);
  read(arguments, "top-p", Number{.may_be_zero = false}, sampling.top_p);

  if (sampling.top_p > 1) refuse("--top-p is a share of the probability; give at most 1");
  if (narrows && sampling.temperature == 0)
    refuse("--top-k and --top-p narrow a random draw; use a --temperature above 0");
  return sampling;
}

int run_generate(const Arguments& arguments) {
  GenerateOptions options{.prompts = arguments.own("prompt"),
                          .prompt_files = arguments.own("prompts"),
                          .sampling = sampling_of(arguments),
                          .as_json = arguments.has("json")};
  read(arguments, "system", Text{}, options.system);
  read(arguments, "max-tokens", WholeNumber{.most = 1 << 20}, options.max_tokens);
  for (const char* name : {"max-tokens", "temperature", "top-k", "top-p", "seed"}) {
    if (arguments.has(name) || arguments.flags.contains(name))
      options.answer_flags.push_back(text("--{}", name));
  }

  // These meant something else in training.
  Job job = job_to_use(arguments.path, arguments.flags);
  for (const char* name : {"batch", "seed", "import"}) find_setting(name, "setting", "").reset(job);
  return generate(with_flags(job, arguments.flags), options, arguments.words);
}

}  // namespace

Subcommand generate_subcommand() {
  return {.name = "generate",
          .summary = "Answer prompts, or classify them, or fill in their masks.",
          .path_name = "RUN",
          .path_help = "a finished run's folder, in place of --model",
          .flags = flags_for_inference({{"batch", "prompts at a time (default: 8)"},
                                        {"seed", "decides the draws (default: 42)"}}),
          .own_flags = {{"prompt", "a prompt; repeat it for more", "TEXT"},
                        {"prompts", "a prompt on each line, or rows of prompts or chats", "FILE"},
                        {"system", "a chat's first message", "TEXT"},
                        {"max-tokens", "the longest answer (default: 256)", "N"},
                        {"temperature", "draw tokens at random; 0 takes the likeliest (default: 0)",
                         "X"},
                        {"top-k", "draw from the N likeliest", "N"},
                        {"top-p", "draw from the likeliest that have this much probability", "X"},
                        {"json", "print a line of JSON for each prompt"}},
          .examples = examples,
          .run = run_generate};
}

}  // namespace plait
