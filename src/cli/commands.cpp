#include "cli/commands.h"

#include <iostream>

#include "base/error.h"
#include "train/export_model.h"
#include "train/job_file.h"
#include "train/train.h"

namespace plait {
namespace {

constexpr const char* job_help = "a job file, whose keys are these flags' names; flags win";

constexpr const char* train_examples = R"(Examples:
  Fine-tune GPT-2 on two devices. The same command again resumes the run.
    plait train --model openai-community/gpt2 --data book.txt --devices 2 --out run

  Make that run longer, on four devices.
    plait train run/job.toml --epochs 3 --devices 4

  Train from a config.json on eight devices, as dp 2 x tp 2 x pp 2.
    plait train --model ./small --from-scratch --data 'rows/*.jsonl' --lr 6e-4 \
      --devices 8 --tp 2 --pp 2 --out small-run

  Let another launcher start the ranks.
    mpirun -n 16 plait train job.toml

Exit status: 0 done, 2 bad input or an impossible request, 1 a failure while running.
)";

constexpr const char* prepare_examples = R"(Examples:
  It takes the arguments of `plait train`, which then finds the tokens in the cache.
    plait prepare --model openai-community/gpt2 --data 'books/*.txt'
    plait prepare job.toml

  See what a chat model would learn from a table.
    plait prepare --model HuggingFaceTB/SmolLM2-135M-Instruct --data faq.csv \
      --prompt-column asked --completion-column told --show
)";

constexpr const char* export_examples = R"(Examples:
    plait export run --out latest
    plait export run/checkpoints/step-500 --out early --export-dtype bf16
)";

Job job_of(const Arguments& arguments) {
  return with_flags(arguments.path.empty() ? Job{} : read_job_file(arguments.path),
                    arguments.flags);
}

int run_train(const Arguments& arguments) { return train(job_of(arguments)); }

int run_prepare(const Arguments& arguments) {
  constexpr std::int64_t shown_documents = 3;
  const bool shows = arguments.own_flags.contains("show");
  std::cout << prepare(job_of(arguments), shows ? shown_documents : 0) << '\n';
  return 0;
}

int run_export(const Arguments& arguments) {
  if (arguments.path.empty() || !arguments.flags.contains("out")) {
    refuse("name a checkpoint and a new folder, as in `plait export run --out my-model`");
  }
  const Path destination = with_flags({}, arguments.flags).out;
  const Path checkpoint = export_command(arguments.path, destination, arguments.flags);
  std::cout << text("exported {} to {}\n", checkpoint.string(), destination.string());
  return 0;
}

}  // namespace

std::vector<Subcommand> commands() {
  return {
      {.name = "train",
       .summary = "Train a Hugging Face model, or resume its run.",
       .path_name = "JOB.toml",
       .path_help = job_help,
       .examples = train_examples,
       .run = run_train},
      {.name = "prepare",
       .summary = "Tokenize a job's data ahead of time.",
       .path_name = "JOB.toml",
       .path_help = job_help,
       .own_flags = {{"show", "print the first documents, with the trained tokens marked"}},
       .examples = prepare_examples,
       .run = run_prepare},
      {.name = "export",
       .summary = "Write a Hugging Face folder from a checkpoint.",
       .path_name = "CHECKPOINT",
       .path_help = "a checkpoint, or a run's folder for its last one",
       .flags = {{"out", "the folder to create"},
                 {"export-dtype", "(default: the run's, else fp32)"},
                 {"model", "the source of the config and the tokenizer (default: the run's)"},
                 {"revision", "its branch, tag or commit on the Hub"},
                 {"labels", "a classifier's classes (default: the run's)"},
                 {"chat-template", "the template that it was given (default: the run's)"}},
       .examples = export_examples,
       .run = run_export},
  };
}

}  // namespace plait
