#include "train/preflight.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "base/error.h"
#include "io/pretrained.h"
#include "models/imported.h"
#include "models/model.h"
#include "train/adapter.h"
#include "train/data/model_source.h"
#include "train/data/sources.h"
#include "train/data_settings.h"
#include "train/disk.h"
#include "train/placement.h"
#include "train/planning.h"
#include "train/reduction.h"
#include "train/run_folder.h"
#include "train/sync/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::int64_t default_seq = 1024;

// Otherwise the run's own files would count as data when it resumes.
void require_out_beside(const Path& out, const std::vector<std::string>& sources,
                        std::string_view flag) {
  for (const std::string& path : sources) {
    const Path data = absolute_path(path);
    if (std::filesystem::is_directory(data) && lies_in(out, data)) {
      refuse("--out {} lies in the {} folder {}; put it elsewhere, or name the data's files",
             out.string(), flag, path);
    }
  }
}

// Replaces each glob by its files, and so a folder in which a link leads to the run.
void leave_out(const RunPaths& run, std::vector<std::string>& sources) {
  for (const std::string& path : std::exchange(sources, {})) {
    std::error_code ignored;
    const bool is_glob = !is_hub_data(path) && !std::filesystem::exists(path, ignored);
    const bool may_reach_run =
        std::filesystem::is_directory(path, ignored) && std::filesystem::exists(run.job(), ignored);

    std::vector<Path> files;
    if (is_glob || may_reach_run) files = find_sources({&path, 1});
    const bool had_own =
        std::erase_if(files, [&](const Path& file) { return run.owns(absolute_path(file)); }) > 0;
    if (!is_glob && !had_own) files = {path};
    if (files.empty())
      refuse("the data {} has only the run's own files; choose another --out", path);
    sources.insert(sources.end(), files.begin(), files.end());
  }
}

// A link keeps its own name, whose extension may tell the file's format.
Path pinned(const Path& source) {
  if (is_hub_data(source.string())) return source;
  return absolute_path(std::filesystem::absolute(source).parent_path()) / source.filename();
}

void resolve_steps(Job& job, std::int64_t steps_per_epoch) {
  if (!job.steps && !job.epochs) job.epochs = 1;
  if (!job.epochs) return;

  const std::int64_t steps = *job.epochs * steps_per_epoch;
  if (job.steps && job.steps != steps) {
    refuse("--epochs {} makes {}, but --steps is {}; give only one of the two", *job.epochs,
           counted(steps, "step"), *job.steps);
  }
  job.steps = steps;
}

std::optional<Range> held_documents(const Job& job, const Corpus& corpus) {
  if (!job.hold_out) return std::nullopt;
  if (!job.eval_data.empty())
    refuse("--hold-out and --eval-data both say what to evaluate on; give one");

  std::int64_t documents = 0;
  for (const TokenFile& file : corpus.files) documents += file.documents();
  if (job.hold_out >= documents) {
    refuse("--hold-out {} leaves nothing of the data's {}; hold out fewer, or give --eval-data",
           *job.hold_out, counted(documents, "document"));
  }
  return Range{.begin = documents - *job.hold_out, .end = documents};
}

void warn_of_cut_ends(const Inputs& inputs) {
  const auto is_cut = [](const Dataset& data) { return data.summary().cut_documents > 0; };
  if (!is_cut(inputs.data) && !(inputs.eval_data && is_cut(*inputs.eval_data))) return;
  if (tokenizer_setting(inputs.model_folder, "truncation_side") != "left") return;
  warn(
      "the tokenizer would cut a long text's start, but --seq cuts its end; raise --seq, or "
      "shorten the texts beforehand");
}

void check_evaluation_settings(const Job& job) {
  if ((job.eval_every || job.keep_best) && job.eval_data.empty() && !job.hold_out) {
    refuse(
        "--eval-every and --keep-best need something to evaluate on; add --eval-data or "
        "--hold-out");
  }
  if (job.keep_best && job.no_save)
    refuse("--keep-best saves a checkpoint, and --no-save none; give one");
}

}  // namespace

void require_inputs(const Job& job) {
  if (!job.model) refuse("there is no model; add --model with a folder or a name on the Hub");
  if (job.data.empty()) refuse("there is no data; add --data with files of text or rows");
}

void leave_out_own_files(Job& job) {
  const RunPaths run{absolute_path(job.out)};
  leave_out(run, job.data);
  leave_out(run, job.eval_data);
}

Path find_model(Job& job, bool with_weights) {
  resolve_adapter(job);
  std::error_code ignored;
  const bool is_local = std::filesystem::is_directory(*job.model, ignored);
  const Path folder = resolve_model(
      {.model = *job.model, .revision = job.revision.value_or(""), .weights = with_weights});

  if (is_local) {
    job.model = absolute_path(folder);
  } else if (folder.parent_path().filename() == "snapshots") {
    job.revision = folder.filename();
  }
  take_adapters_template(job, folder);
  Path adapted = adapt_model(job, std::filesystem::absolute(folder), with_weights);
  if (job.adapter && with_weights && speaks_for_job()) {
    warn_of_other_task(*job.adapter);
    warn_of_other_base(job, adapted);
  }
  return adapted;
}

void resolve_seq(Job& job, const ModelFacts& facts) {
  if (facts.max_length > 0 && job.seq > facts.max_length) {
    refuse("--seq {0} exceeds the model's {1} positions; use --seq {1} or less", *job.seq,
           facts.max_length);
  }
  if (!job.seq) {
    job.seq = facts.max_length > 0 ? std::min(default_seq, facts.max_length) : default_seq;
  }
}

Inputs open_inputs(Job& job, const Path& model_folder) {
  std::string config = read_model_config(model_folder);
  const ModelFacts facts = model_facts(config);
  resolve_seq(job, facts);
  const auto open = [&](std::vector<std::string>& paths) {
    const auto announce = [](const Path& file) {
      std::cerr << text("preparing {}\n", file.string());
    };
    Corpus corpus = prepare_corpus(paths, model_folder, facts, reading_of(job), announce);
    paths.clear();
    for (const Path& source : corpus.sources) paths.push_back(pinned(source));
    return corpus;
  };

  // A classifier's batch counts examples: packed, an epoch would have only a few updates.
  DataOptions options = {.batch = job.batch,
                         .seq = *job.seq,
                         .seed = static_cast<std::uint64_t>(job.seed),
                         .shuffle = !job.no_shuffle,
                         .pack = !job.no_pack && facts.packs && facts.task != Task::classification};
  Corpus corpus = open(job.data);
  if (!job.chat_date) job.chat_date = corpus.notes.date;
  const std::optional<Range> held = held_documents(job, corpus);
  if (held) options.documents = Range{.end = held->begin};
  Inputs inputs{model_folder, std::move(config), Dataset(std::move(corpus), options)};
  resolve_steps(job, inputs.data.steps_per_epoch());

  options.batch = workload_of(job, inputs).rows;
  options.shuffle = false;
  options.documents = held;
  if (held || !job.eval_data.empty())
    inputs.eval_data.emplace(open(held ? job.data : job.eval_data), options);
  if (!job.chat_date && inputs.eval_data && inputs.data.corpus().notes.is_date_known)
    job.chat_date = inputs.eval_data->corpus().notes.date;
  if (speaks_for_job()) warn_of_cut_ends(inputs);
  return inputs;
}

Workload workload_of(const Job& job, const Inputs& inputs) {
  return {.config = inputs.config,
          .rows = std::min(job.batch, inputs.data.summary().rows),
          .data_bytes =
              inputs.data.index_bytes() + (inputs.eval_data ? inputs.eval_data->index_bytes() : 0),
          .row_bytes = row_bytes(inputs.data.corpus().facts, *job.seq),
          .is_evaluated = inputs.eval_data.has_value()};
}

void resolve_host(Job& job) {
  require_inputs(job);
  job.out = absolute_path(job.out);
  require_out_beside(job.out, job.data, "--data");
  require_out_beside(job.out, job.eval_data, "--eval-data");
  check_evaluation_settings(job);
  resolve_reduction(job);
  check_memory_settings(job);
  resolve_sync(job);

  take_cluster(job);
  for (std::string& name : job.cluster) {
    if (std::filesystem::exists(name)) name = absolute_path(name);
  }
  resolve_devices(job);
  check_launch(launch_options(job, {}));
  leave_out_own_files(job);
}

PreparedRun prepare_run(Job job, const Path& model_folder) {
  Inputs inputs = open_inputs(job, model_folder);
  CompiledJob compiled = plan_and_compile(job, workload_of(job, inputs));
  const std::vector<Parameter>& parameters = compiled.program.graph.parameters;

  std::optional<StartingWeights> weights;
  if (!job.from_scratch || is_imported(inputs.config))
    weights.emplace(job, model_folder, parameters, inputs.data.corpus().facts.base_prefix);
  for (const Parameter& parameter : parameters) {
    if (!weights || !parameter.frozen || !weights->is_in_adapter(parameter)) continue;
    refuse(
        "the adapter {} replaces {}, which further training would lose; merge it first with `plait "
        "export --merge`",
        *job.adapter, parameter.name);
  }
  if (!job.export_dtype) job.export_dtype = weights ? weights->dtype() : DType::fp32;

  Identity identity = identity_of(job, inputs.config, inputs.data.corpus().fingerprint(),
                                  weights ? fingerprint(*weights, parameters) : "random");
  if (const auto stop = inputs.data.corpus().notes.stop_token) record_stop_token(identity, *stop);
  record_preprocessing(identity, model_folder);
  if (job.adapter) record_adapter(identity, describe_adapter(*job.adapter));
  return {std::move(compiled), std::move(job), std::move(inputs), std::move(weights),
          std::move(identity)};
}

}  // namespace plait
