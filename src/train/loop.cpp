#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "base/error.h"
#include "comm/whereabouts.h"
#include "runtime/link_check.h"
#include "train/agreement.h"
#include "train/best.h"
#include "train/checkpointer.h"
#include "train/curves.h"
#include "train/feeder.h"
#include "train/launch_signals.h"
#include "train/loss_scale.h"
#include "train/metrics.h"
#include "train/offload_folder.h"
#include "train/placement.h"
#include "train/progress.h"
#include "train/run_folder.h"
#include "train/saving.h"
#include "train/sync/island_transport.h"
#include "train/sync/trainer.h"
#include "train/trace.h"
#include "train/wording.h"

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

// By then the memory pools and the kernels' caches are warm.
constexpr std::int64_t steps_until_trace = 3;

// Further replicas look the same, and would make the trace too large to open.
constexpr int traced_replicas = 8;

// What rank 0 alone keeps.
struct Leader {
  explicit Leader(const Job& job)
      : progress(std::cerr, terminal_width(), *job.steps),
        retention(RunPaths{job.out}.checkpoints(), checkpoints_to_keep(job)) {
    if (job.tensorboard) curves.emplace(RunPaths{job.out});
  }

  Progress progress;
  Retention retention;
  std::optional<Curves> curves;
  std::optional<BestCheckpoint> best;
  bool has_warned = false;
};

// What the ranks settle after each step.
struct Decision {
  bool saves = false;
  bool stops = false;       // on a signal
  bool is_spoiled = false;  // the checkpoint under way is not finite
};

// Every rank takes the same decisions, from values that are the same on all.
class Loop {
 public:
  Loop(const PreparedRun& run, const Start& start, Device& device, Transport& transport)
      : run_(run),
        job_(run.job),
        paths_{run.job.out},
        device_(device),
        transport_(transport),
        island_(transport, rank_count(run.program.mesh)),
        executor_(run.program, device, island_,
                  {.lazy = job_.lazy,
                   .offload_folder = offload_folder(job_),
                   .threads = static_cast<int>(*job_.threads),
                   .scoring = run.scoring}),
        trainer_(open_trainer(run, start, executor_, device, transport)),
        share_(share_of_rank(job_, run.strategy, transport.rank())),
        feeder_(run.inputs.data, share_, /*reads_ahead=*/device.kind() == DeviceKind::cuda),
        state_(start.manifest),
        checkpointer_(run, trainer_->state(), transport) {
    if (transport.rank() == 0) leader_.emplace(job_);
    if (leader_ && job_.keep_best) leader_->best.emplace(run);
  }

  void train() {
    const std::int64_t traced_step = std::min(state_.step + steps_until_trace, *job_.steps);
    transport_.share({});  // so that the first step's time leaves out the other ranks' loading

    while (state_.step < job_.steps) {
      note_task(text("step {}", state_.step + 1));
      StepMetrics metrics = take_step(state_.step + 1 == traced_step);
      if (evaluation_is_due()) metrics.scores = trainer_->evaluate(*run_.inputs.eval_data, share_);
      const Decision decision = compare_notes(metrics);
      if (decision.is_spoiled) finish_saving();
      if (leader_) record(metrics);
      if (metrics.scores && job_.keep_best) keep_if_best(metrics.scores->loss);
      if (decision.stops && leader_) leader_->progress.end_line();
      if (decision.saves || (decision.stops && !job_.no_save)) save(decision.stops);
      if (decision.stops) break;
    }
    if (state_.step == job_.steps && !job_.no_save) try_last_checkpoint();
  }

 private:
  StepData next_data() { return feeder_.take(state_.step + 1); }

  [[nodiscard]] bool evaluation_is_due() const {
    const std::int64_t period = job_.eval_every.value_or(run_.inputs.data.steps_per_epoch());
    return run_.inputs.eval_data && (state_.step % period == 0 || state_.step == job_.steps);
  }

  void record(const StepMetrics& metrics) {
    append_metrics(paths_.metrics(), metrics);
    if (leader_->curves) leader_->curves->add(metrics);
    leader_->progress.update(metrics);
    if (metrics.scores) {
      leader_->progress.end_line();
      std::cerr << text("evaluation after step {}: {}\n", metrics.step, describe(*metrics.scores));
    }
    checkpointer_.afterwards([this] { leader_->retention.after_good_step(); });
    watch_memory(metrics);
  }

  void keep_if_best(double loss) {
    const bool is_best = leader_ && leader_->best->is_beaten(state_.step, loss);
    if (transport_.share(is_best ? "best" : "").front().empty()) return;
    finish_saving();
    if (leader_) leader_->best->clear_way(state_.step);
    start_saving(paths_.best());
    finish_saving();
    if (leader_) leader_->best->record(state_.step, loss);
  }

  StepMetrics take_step(bool traced) {
    const Clock::time_point began = Clock::now();
    const double rate =
        job_.lr * rate_fraction(job_.lr_schedule, state_.step, job_.warmup, *job_.steps);
    const StepData data = next_data();
    std::vector<Activity> timeline;
    const StepResult result = trainer_->step(data, rate, state_, traced ? &timeline : nullptr);

    StepMetrics metrics = {.step = state_.step + 1,
                           .loss = result.loss,
                           .grad_norm = result.grad_norm,
                           .rate = rate,
                           .tokens = data.tokens,
                           .time = Clock::now() - began,
                           .skipped = !result.applied};
    if (job_.offload != OffloadTo::none) {
      metrics.offload = {Seconds(result.offload_seconds), Seconds(result.offload_wait_seconds)};
    }
    metrics.sync = Seconds(result.sync_seconds);
    metrics.island_seconds = result.island_seconds;
    if (traced) write_trace(std::move(timeline), data, metrics.step);

    stop_if_ruined(result, text("at step {}", metrics.step));
    if (job_.precision == DType::fp16) {
      metrics.loss_scale = state_.loss_scale;
      if (!rescale(state_, result.applied))
        stop(text("the gradients overflow fp16 at step {}, even with no loss scaling",
                  metrics.step));
    }
    state_.step += 1;
    state_.data = run_.inputs.data.position_after(state_.step);
    state_.updates += result.applied ? 1 : 0;
    return metrics;
  }

  // Also gathers every rank's memory. Clocks differ, so rank 0's says whether a save is due.
  Decision compare_notes(StepMetrics& metrics) {
    const bool is_due = leader_ && save_is_due(job_, state_.step, Clock::now() - last_save_);
    Decision decision;
    for (const std::string& note :
         transport_.share(text("{:d}{:d}{:d} {}", is_due, stop_requested(),
                               checkpointer_.is_spoiled(), device_.peak_bytes()))) {
      decision.saves |= note[0] == '1';
      decision.stops |= note[1] == '1';
      decision.is_spoiled |= note[2] == '1';
      metrics.peak_bytes.push_back(std::stoll(note.substr(note.find(' '))));
    }
    return decision;
  }

  // The kernels' temporaries are estimated. If that proves wrong, stopping would lose more.
  void watch_memory(const StepMetrics& metrics) {
    const auto excess = describe_excess(run_, job_, std::ranges::max(metrics.peak_bytes));
    if (!excess || std::exchange(leader_->has_warned, true)) return;
    leader_->progress.end_line();
    print_warning(*excess);
  }

  void start_saving(const Path& checkpoints) {
    saved_step_ = state_.step;
    checkpointer_.start(state_, checkpoints);
  }

  void finish_saving() {
    if (!checkpointer_.finish()) stop(spoiled_state());
  }

  [[nodiscard]] std::string spoiled_state() const {
    return text("the weights or the optimizer's state are not finite after step {}", saved_step_);
  }

  void save(bool stops) {
    note_task(text("saving step {}", state_.step));
    const bool is_last = stops || state_.step == job_.steps;
    finish_saving();
    if (is_last) report_stall();
    start_saving(paths_.checkpoints());
    if (leader_) checkpointer_.afterwards([this] { leader_->retention.after_save(); });
    if (job_.blocking_saves || is_last) finish_saving();
    last_save_ = Clock::now();
  }

  // No step follows the last checkpoint, so before it is exported or displaces another, it is tried
  // with one whose update is thrown away.
  void try_last_checkpoint() {
    stop_if_ruined(trainer_->step(next_data(), 0, state_, nullptr), "after the last step");
    if (leader_) leader_->retention.after_good_step();
  }

  // The last checkpoint is left out: it has no step to hide behind.
  void report_stall() {
    if (checkpointer_.count() == 0) return;
    double longest = 0;
    for (const std::string& seconds : transport_.share(json_number(checkpointer_.stall().count())))
      longest = std::max(longest, std::stod(seconds));
    if (!leader_) return;
    leader_->progress.end_line();
    std::cerr << text("on average, a checkpoint held training up for {:.3g} s\n",
                      longest / checkpointer_.count());
  }

  // In fp16, gradients that are not finite only mean that the loss scale is too high.
  void stop_if_ruined(const StepResult& result, const std::string& when) {
    if (!std::isfinite(result.loss)) {
      stop(text("the loss is {} {}", std::isnan(result.loss) ? "NaN" : "infinite", when));
    }
    if (!result.applied && job_.precision != DType::fp16) {
      stop(text("the gradients are NaN or infinite {}", when));
    }
  }

  // If the state was not finite already when it was last saved, that is the earlier cause.
  [[noreturn]] void stop(std::string cause) {
    if (!checkpointer_.finish()) cause = spoiled_state();
    if (leader_) {
      leader_->progress.end_line();
      leader_->retention.after_bad_step();
    }
    transport_.share({});  // the first rank to fail ends the others

    fail("{}; {}. Start again in a new --out with {}a lower --lr or a longer --warmup", cause,
         describe_kept(paths_.checkpoints(), state_.step),
         job_.precision == DType::fp16 ? "--precision bf16 or fp32, " : "");
  }

  void write_trace(std::vector<Activity> timeline, const StepData& data, std::int64_t step) {
    using Time = std::chrono::system_clock::time_point;
    Time origin = std::chrono::system_clock::now();
    for (const Activity& activity : timeline) origin = std::min(origin, activity.begin);
    for (const std::string& ticks :
         transport_.share(std::to_string(origin.time_since_epoch().count()))) {
      origin = std::min(origin, Time(Time::duration(std::stoll(ticks))));
    }

    const Mesh& mesh = run_.program.mesh;
    const int traced_ranks = rank_count(mesh) / mesh.dp * std::min<int>(*job_.dp, traced_replicas);
    std::string own = trace_total(timeline, data.micro_batches, mesh, transport_.rank());
    if ((share_.island * mesh.dp) + share_.replica < traced_replicas) {
      own += ",\n" + trace_events(std::move(timeline), mesh, transport_.rank(), origin,
                                  most_traced_events / traced_ranks);
    }
    const auto events = transport_.share(own);
    if (leader_) replace_text(paths_.trace(), trace_file(events, step));
  }

  const PreparedRun& run_;
  const Job& job_;
  RunPaths paths_;
  Device& device_;
  Transport& transport_;
  IslandTransport island_;  // all ranks, unless --sync divides them
  Executor executor_;
  std::unique_ptr<Trainer> trainer_;
  ReplicaShare share_;
  Feeder feeder_;

  Manifest state_;  // after the steps so far
  std::int64_t saved_step_ = 0;
  Clock::time_point last_save_ = Clock::now();
  std::optional<Leader> leader_;
  Checkpointer checkpointer_;  // last, as its thread uses the executor's memory and the leader
};

}  // namespace

void train_rank(const PreparedRun& run, Device& device, Transport& transport,
                const std::function<void()>& once_agreed) {
  require_same_job(run, transport);
  require_shared_folder(run.job, transport);
  const Start start = find_start(run);
  require_same_start(start, transport);
  if (once_agreed) once_agreed();
  if (start.manifest.step >= run.job.steps) {
    const bool is_untried = !run.job.no_save && RunPaths{run.job.out}.has_outdated_model();
    if (transport.share(is_untried ? "untried" : "").front().empty()) return;
  }

  check_links(device, transport, 1, link_deadline(run.job));
  note_task("loading");
  Loop(run, start, device, transport).train();
}

}  // namespace plait
