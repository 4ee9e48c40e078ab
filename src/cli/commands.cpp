#include "cli/commands.h"

#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "cli/generate_command.h"
#include "cli/idle_settings.h"
#include "train/doctor/doctor.h"
#include "train/eval_command.h"
#include "train/export_command.h"
#include "train/inference_job.h"
#include "train/job_file.h"
#include "train/plan_command.h"
#include "train/restart.h"
#include "train/run_folder.h"
#include "train/train.h"

namespace plait {
namespace {

constexpr const char* job_help = "a job file, whose keys are these flags' names; flags win";

constexpr const char* train_examples = R"(Examples:
  Fine-tune GPT-2 on two devices. The same command again resumes the run.
    plait train --model openai-community/gpt2 --data book.txt --devices 2 --out run

  Train an adapter on chats, and evaluate on the last hundred.
    plait train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl \
      --lora-rank 16 --lr 3e-4 --hold-out 100 --out tuned

  Make the first run longer, on four devices.
    plait train run/job.toml --epochs 3 --devices 4

  Train from a config.json on eight devices, as dp 2 x tp 2 x pp 2.
    plait train --model ./small --from-scratch --data 'rows/*.jsonl' --lr 6e-4 \
      --devices 8 --tp 2 --pp 2 --out small-run

  Let another launcher start the ranks.
    mpirun -n 16 plait train job.toml

Exit status: 0 done, 2 bad input or an impossible request, 1 a failure while running.
SIGTERM, SIGUSR1 and Ctrl-C save after the step under way, and give 128 plus their number.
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
    plait export tuned --merge --out whole
)";

constexpr const char* plan_examples = R"(Examples:
  It takes the arguments of `plait train`, and needs only the model's config.json.
    plait plan --model llama-2-7b --cluster 1xA100-80GB 2xA100-40GB --batch 64 --steps 1000
    plait plan --model gpt3-175b --cluster 128x8xA100 --batch 1536 --seq 2048 --report plan.html
    plait plan job.toml
)";

constexpr const char* doctor_examples = R"(Examples:
    plait doctor
    mpirun -n 16 plait doctor
)";

constexpr const char* eval_examples = R"(Examples:
    plait eval run
    plait eval --model openai-community/gpt2 --data test.txt --devices 2 --json
)";

Job job_of(const Arguments& arguments) {
  return with_flags(arguments.path.empty() ? Job{} : read_job_file(arguments.path),
                    arguments.flags);
}

int run_train(const Arguments& arguments) {
  Job job = job_of(arguments);
  if (const auto launched = launched_rank()) job = for_ranks(std::move(job), launched->ranks);
  if (!arguments.flags.contains("out")) require_own_folder(arguments.path, job.out);
  warn_of_idle_settings(job, arguments);
  return run_with_restarts(job, train);
}

int run_prepare(const Arguments& arguments) {
  constexpr std::int64_t shown_documents = 3;
  std::cout << prepare(job_of(arguments), arguments.has("show") ? shown_documents : 0) << '\n';
  return 0;
}

int run_export(const Arguments& arguments) {
  if (arguments.path.empty() || !arguments.flags.contains("out")) {
    refuse("name a checkpoint and a new folder, as in `plait export run --out my-model`");
  }
  const Path destination = with_flags({}, arguments.flags).out;
  const Path checkpoint =
      export_command(arguments.path, destination, arguments.flags, arguments.has("merge"));
  std::cout << text("exported {} to {}\n", checkpoint.string(), destination.string());
  return 0;
}

int run_plan(const Arguments& arguments) {
  PlanOptions options{.as_json = arguments.has("json")};
  if (arguments.has("report")) options.report = arguments.own("report").back();
  std::cout << plan_command(job_of(arguments), options);
  return 0;
}

int run_doctor(const Arguments& arguments) {
  return doctor(job_of(arguments), arguments.has("quick"));
}

// None if a flag may give other tokens than the run had.
std::optional<Identity> run_with_same_data(const Arguments& arguments) {
  const auto bears_on_tokens = [](const auto& flag) {
    const Setting& setting = *setting_called(flag.first);
    return !setting.is_layout && setting.group != "Devices" && setting.name != "batch";
  };
  if (arguments.path.empty() || std::ranges::any_of(arguments.flags, bears_on_tokens))
    return std::nullopt;
  const Path path = arguments.path;
  return RunPaths{is_job_of_run(path) ? path.parent_path() : path}.recorded_job();
}

int run_eval(const Arguments& arguments) {
  Job job = job_to_use(arguments.path, arguments.flags);
  if (arguments.flags.contains("data")) {
    job.eval_data.clear();
    job.hold_out.reset();
    if (arguments.flags.contains("eval-data") && speaks_for_job())
      warn("only --eval-data is scored, and not --data; to score both, list them after one flag");
  }
  return eval_command(with_flags(job, arguments.flags),
                      {.as_json = arguments.has("json"), .run = run_with_same_data(arguments)},
                      arguments.words);
}

std::map<std::string, std::string> with_usual_help(std::initializer_list<const char*> names,
                                                   std::map<std::string, std::string> flags = {}) {
  for (const char* name : names) flags.try_emplace(name);
  return flags;
}

}  // namespace

std::map<std::string, std::string> flags_for_inference(std::map<std::string, std::string> more) {
  more.insert({{"model", "a name on the Hub, or the folder of a model or an adapter"},
               {"adapter", "a LoRA adapter for that model"},
               {"dp", "replicas (default: the devices that remain)"},
               {"zero", "3 splits the weights over the replicas"},
               {"tile", "run large layers in N tiles"},
               {"offload", "keep the weights in host memory, or on disk"},
               {"offload-dir", "for --offload nvme (default: this folder)"}});
  return with_usual_help(
      {"revision", "labels", "chat-template", "precision", "device", "devices", "threads",
       "transport", "timeout", "lazy", "tp", "pp", "stage-layers", "memory"},
      std::move(more));
}

std::vector<Subcommand> commands() {
  return {
      {.name = "train",
       .summary = "Train a Hugging Face model, or resume its run.",
       .path_name = "JOB.toml",
       .path_help = job_help,
       .examples = train_examples,
       .run = run_train},
      {.name = "plan",
       .summary = "Rank the ways to run a job, with their time, memory and cost.",
       .path_name = "JOB.toml",
       .path_help = job_help,
       .own_flags = {{"json", "print the plans as JSON"},
                     {"report", "write the best plan's report here", "FILE.html"}},
       .examples = plan_examples,
       .run = run_plan},
      {.name = "doctor",
       .summary = "Check the devices and their links, and measure them for the planner.",
       .flags = with_usual_help({"device", "threads", "transport", "timeout"},
                                {{"devices", "ranks (default: all GPUs, or 2 on a CPU)"},
                                 {"offload-dir", "the disk to measure (default: this folder's)"}}),
       .own_flags = {{"quick", "only measure, and print nothing"}},
       .examples = doctor_examples,
       .run = run_doctor},
      {.name = "eval",
       .summary = "Measure a model's loss and perplexity, or its accuracy.",
       .path_name = "RUN",
       .path_help = "a finished run's folder, for its model and its evaluation data; or a job file",
       .flags = flags_for_inference(with_usual_help(
           {"data", "eval-data", "hold-out", "text-column", "text-pair-column", "label-column",
            "prompt-column", "completion-column", "messages-column", "chat-date", "batch",
            "micro-batch", "seq", "seed", "no-pack", "cp", "sequence-parallel"})),
       .own_flags = {{"json", "print the scores as JSON"}},
       .examples = eval_examples,
       .run = run_eval},
      generate_subcommand(),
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
                 {"adapter", "the adapter that the run began with (default: the run's)"},
                 {"labels", "a classifier's classes (default: the run's)"},
                 {"chat-template", "the template that it was given (default: the run's)"}},
       .own_flags = {{"merge",
                      "add the LoRA adapter into its model; CHECKPOINT may be an adapter"}},
       .examples = export_examples,
       .run = run_export},
  };
}

}  // namespace plait
