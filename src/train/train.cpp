#include "train/train.h"

#include <functional>
#include <iostream>

#include "base/error.h"
#include "report/lanes.h"
#include "train/adapter.h"
#include "train/best.h"
#include "train/curves.h"
#include "train/data/show.h"
#include "train/disk.h"
#include "train/export_model.h"
#include "train/job_file.h"
#include "train/launch_signals.h"
#include "train/loop.h"
#include "train/metrics.h"
#include "train/offload_folder.h"
#include "train/placement.h"
#include "train/planning.h"
#include "train/preflight.h"
#include "train/review.h"
#include "train/run_folder.h"
#include "train/saving.h"
#include "train/setting_kinds.h"
#include "train/settings.h"
#include "train/state.h"
#include "train/summary.h"
#include "train/sync/slots.h"

namespace plait {
namespace {

int launch_ranks(const PreparedRun& run, const std::function<void()>& once_agreed = {}) {
  LaunchOptions options =
      launch_options(run.job, {rank_command, RunPaths{run.job.out}.job(), run.inputs.model_folder});
  options.stops_gracefully = true;
  return launch(options, [&](Device& device, Transport& transport) {
    train_rank(run, device, transport, once_agreed);
  });
}

void require_resumable(const PreparedRun& run, const Start& start) {
  if (!start.checkpoint) return;
  if (const std::string changes = describe_changes(start.manifest.job, run.identity);
      !changes.empty()) {
    refuse("{} is of a different job: {}; move it away", start.checkpoint->string(), changes);
  }
  if (start.manifest.step > run.job.steps) {
    refuse(
        "{} has already trained {}, and this job asks for {}; ask for more, choose another "
        "--out, or take an earlier checkpoint with `plait export`",
        run.job.out, counted(start.manifest.step, "step"), *run.job.steps);
  }
  const CheckpointReader intact(*start.checkpoint, trained_among(run.program.graph.parameters),
                                slot_names(run.job));
}

Bytes space_needed(const PreparedRun& run, const Start& start) {
  const Bytes offloaded = require_offload_space(run.job, run.footprints);
  if (run.job.no_save) return 0;

  std::int64_t trained = 0;
  std::int64_t exported = 0;
  for (const Parameter& parameter : run.program.graph.parameters) {
    if (!parameter.frozen) trained += parameter.count();
    if (!parameter.frozen || !has_lora(run.job)) exported += parameter.count();
  }
  const Bytes checkpoint = trained * size_of(DType::fp32) * std::ssize(slot_names(run.job));
  const std::int64_t existing = std::ssize(list_checkpoints(RunPaths{run.job.out}.checkpoints()));
  const std::int64_t best = run.job.keep_best ? 2 : 0;
  return offloaded +
         (checkpoint * (best + most_new_checkpoints(run.job, start.manifest.step, existing))) +
         (exported * size_of(*run.job.export_dtype));
}

std::string source_of_export(const Job& job) {
  return text("step {} in {}", *job.steps, name_of(*job.export_dtype));
}

void export_result(const PreparedRun& run, RunFolder& folder) {
  export_model(run.job, *last_checkpoint(folder.paths().checkpoints()), run.inputs.model_folder,
               absolute_path(folder.paths().model()));  // which may be a link
  folder.record_export(source_of_export(run.job));
}

std::string where_the_model_is(const PreparedRun& run) {
  if (run.job.no_save) return "no model is saved (--no-save)";
  return text("the {} is in {}", has_lora(run.job) ? "adapter" : "model",
              RunPaths{run.job.out}.model().string());
}

// fp16 skips a few steps while it seeks its loss scale, and a short run may be little else.
std::string describe_skips(const PreparedRun& run) {
  if (run.job.precision != DType::fp16) return {};
  const std::int64_t skipped = count_skipped_steps(RunPaths{run.job.out}.metrics());
  return skipped == 0 ? "" : text(" ({} skipped because fp16 overflowed)", with_commas(skipped));
}

// As a shell reports a signal. If only a rank was signalled, this process does not know by which.
int announce_stop(const PreparedRun& run, std::int64_t step) {
  std::signal(SIGPIPE, SIG_IGN);  // the reader may have gone
  std::cerr << text("stopped after step {} of {}; {}\n", step, *run.job.steps,
                    run.job.no_save ? "nothing is saved (--no-save)"
                                    : "it is saved, and the same command resumes the run");
  return 128 + (stop_requested() ? stop_signal() : SIGTERM);
}

// The report that is there is of the job that it replaces.
void record_job(const Job& job, const RunPaths& paths) {
  replace_text(paths.job(), to_toml(job));
  std::filesystem::remove(paths.report());
}

// The model that is there is now out of date.
void reopen(const PreparedRun& run, RunFolder& folder) {
  record_job(run.job, folder.paths());
  if (!run.job.no_save) folder.record_export({});
}

// Plait's own ranks read their job from the folder. Another launcher's may yet refuse it.
int reopen_and_launch(const PreparedRun& run, RunFolder& folder) {
  if (launched_rank()) return launch_ranks(run, [&] { reopen(run, folder); });
  reopen(run, folder);
  return launch_ranks(run);
}

int train_remaining_steps(const PreparedRun& run, const Start& start, RunFolder& folder) {
  const auto began = std::chrono::steady_clock::now();
  const RunPaths& paths = folder.paths();
  std::cerr << describe_run(run, start);
  if (run.job.sync_every > *run.job.steps) {
    warn("the run ends before a whole round of --sync-every {}; lower that", *run.job.sync_every);
  }
  if (run.job.warmup >= *run.job.steps) {
    warn("the run ends within --warmup {}, and so never reaches --lr; lower that", run.job.warmup);
  }

  // A checkpoint that a failure left half written may be what fills the disk.
  int status = 0;
  try {
    status = reopen_and_launch(run, folder);
  } catch (...) {
    clear_checkpoint_leftovers(paths.checkpoints());
    throw;
  }
  clear_checkpoint_leftovers(paths.checkpoints());
  if (status != 0) return status;
  if (const std::int64_t step = last_step_in(paths.metrics()); step < run.job.steps)
    return announce_stop(run, step);

  if (!run.job.no_save) export_result(run, folder);
  write_report(run, start.manifest.step);
  std::cerr << compare_with_forecast(run, start.manifest.step);
  std::cerr << text("finished {}{} in {}; {}\n", counted(*run.job.steps, "step"),
                    describe_skips(run), readable_time(std::chrono::steady_clock::now() - began),
                    where_the_model_is(run));
  return 0;
}

void warn_of_new_evaluation(const Job& job, const Job& earlier) {
  const bool has_new_data = !job.eval_data.empty() && job.eval_data != earlier.eval_data;
  if (!has_new_data && (!job.keep_best || earlier.keep_best)) return;
  warn("no step is left, so nothing is evaluated; use `plait eval {}`, or lengthen the run",
       job.out);
}

// Only a step shows that the last checkpoint is sound, and may displace the others.
void warn_of_new_keep(const Job& job, const Job& earlier) {
  const std::int64_t kept = std::ssize(list_checkpoints(RunPaths{job.out}.checkpoints()));
  if (job.keep == earlier.keep || kept <= job.keep.value_or(kept)) return;
  warn("no step is left, so --keep {} deletes none of the {}; delete the older ones yourself",
       *job.keep, counted(kept, "checkpoint"));
}

// Other commands find the run's model and data through its job file.
void note_new_places(const Job& job, const Job& earlier) {
  Job moved = earlier;
  moved.model = job.model;
  moved.revision = job.revision;
  moved.adapter = job.adapter;
  moved.data = job.data;
  if (job.chat_template) moved.chat_template = job.chat_template;
  if (!job.eval_data.empty()) moved.eval_data = job.eval_data;
  if (to_toml(moved) != to_toml(earlier)) replace_text(RunPaths{job.out}.job(), to_toml(moved));
}

// A run that takes further steps writes a new trace anyway.
void drop_trace_of_lost_step(const PreparedRun& run, const RunPaths& paths) {
  if (report::read_trace(paths.trace(), run.program.mesh).step > *run.job.steps)
    std::filesystem::remove(paths.trace());
}

// For a run that has taken all its steps. The ranks try a last checkpoint that is not yet exported.
int complete(const PreparedRun& run, RunFolder& folder) {
  if (std::filesystem::exists(folder.paths().job())) {
    const Job earlier = read_job_file(folder.paths().job());
    warn_of_new_evaluation(run.job, earlier);
    warn_of_new_keep(run.job, earlier);
    note_new_places(run.job, earlier);
    if (earlier.steps > run.job.steps) record_job(run.job, folder.paths());  // it saved no more
  }

  const bool exports = !run.job.no_save && !folder.has_export(source_of_export(run.job));
  if (exports || launched_rank()) {  // another launcher's ranks wait to hear what is left
    const int status = exports ? reopen_and_launch(run, folder) : launch_ranks(run);
    if (status != 0) return status;
  }

  if (exports) export_result(run, folder);
  if (run.job.tensorboard) Curves::catch_up(folder.paths());
  if (!std::filesystem::exists(folder.paths().report())) {
    drop_trace_of_lost_step(run, folder.paths());
    write_report(run, *run.job.steps);
  }
  std::cerr << text("already finished {}{}; {}\n", counted(*run.job.steps, "step"),
                    exports ? ", and has now exported the result" : "", where_the_model_is(run));
  return 0;
}

// With the default --keep, a resumed run would delete the checkpoints that its first part kept.
void inherit_saving(Job& job) {
  const RunPaths paths{job.out};
  const std::int64_t kept = std::ssize(list_checkpoints(paths.checkpoints()));
  if (kept == 0) return;

  if (std::filesystem::exists(paths.job())) {
    const Job earlier = read_job_file(paths.job());
    if (!job.keep) job.keep = earlier.keep;
    if (!job.save_every) job.save_every = earlier.save_every;
  } else if (!job.keep && !job.save_every && kept > checkpoints_to_keep(job)) {
    job.keep = WholeNumber().most;
  }
}

// Today's date would give other tokens, and so another job.
void inherit_chat_date(Job& job) {
  const RunPaths paths{job.out};
  if (job.chat_date || !std::filesystem::exists(paths.job())) return;
  if (std::filesystem::exists(paths.metrics()) || last_checkpoint(paths.checkpoints()))
    job.chat_date = read_job_file(paths.job()).chat_date;
}

// Under an outside launcher every rank prepares the run, but only the first sees to its folder.
int follow(Job job) {
  inherit_chat_date(job);
  const Path model_folder = find_model(job, !job.from_scratch);
  return launch_ranks(prepare_run(std::move(job), model_folder));
}

}  // namespace

int train(Job job) {
  const Job asked = job;
  resolve_host(job);
  if (const auto launched = launched_rank(); launched && launched->rank != 0) return follow(job);

  RunFolder folder(job.out);
  inherit_saving(job);
  inherit_chat_date(job);
  const Path model_folder = find_model(job, !job.from_scratch);
  if (job.tensorboard) Curves::require_library();
  PreparedRun run = prepare_run(job, model_folder);
  note_planned(run.job, asked);
  warn_of_idle_layout(job, run.strategy.mesh);
  folder.require_same_job(run.identity);
  if (!run.job.no_save) export_source(model_folder, run.identity);  // to refuse before training

  const Start start = find_sound_start(run);
  const bool is_finished = start.manifest.step == run.job.steps;
  require_resumable(run, start);
  require_same_adapter(start.manifest.job, run.job);
  std::optional<BestCheckpoint> best;
  if (run.job.keep_best) best.emplace(run);
  if (!start.checkpoint && folder.has_any_export()) {
    refuse(
        "{0} holds a finished model and no checkpoint, so training would start over and replace "
        "it; choose another --out, and to train that model further, add --model {1}",
        run.job.out, folder.paths().model().string());
  }

  // Only now is anything in the folder changed.
  clear_checkpoint_leftovers(folder.paths().checkpoints());
  set_aside_damaged(start);
  if (!is_finished) folder.require_space(space_needed(run, start));
  folder.claim(run.identity);
  trim_metrics(folder.paths().metrics(), start.manifest.step);
  if (best) best->review(*run.job.steps);
  return is_finished ? complete(run, folder) : train_remaining_steps(run, start, folder);
}

int join_as_rank(const Path& job_file, const Path& model_folder) {
  if (!launched_rank())
    refuse("`plait {}` is for Plait's own use; use `plait train`", rank_command);
  return launch_ranks(prepare_run(read_job_file(job_file), model_folder));
}

std::string prepare(Job job, std::int64_t shown) {
  require_inputs(job);
  leave_out_own_files(job);
  inherit_chat_date(job);
  const Path model_folder = find_model(job, /*with_weights=*/false);
  const Inputs inputs = open_inputs(job, model_folder);
  return (shown > 0 ? show_documents(inputs.data, shown) : "") +
         describe_data(inputs.data, *job.seq);
}

}  // namespace plait
