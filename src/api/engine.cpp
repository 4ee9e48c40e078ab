#include "api/engine.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <tuple>

#include "api/engine_job.h"
#include "api/engine_state.h"
#include "base/error.h"
#include "compile/compile.h"
#include "io/checksum.h"
#include "runtime/initialize.h"
#include "train/doctor/host.h"
#include "train/loss_scale.h"
#include "train/offload_folder.h"
#include "train/placement.h"
#include "train/planning.h"
#include "train/weights.h"

namespace plait {
namespace {

// The caller may take any time between two steps, which a watchdog would take for a stall.
constexpr double longest_timeout = 1e6;

constexpr std::int64_t gathered_elements = 1 << 22;

std::unique_ptr<LocalRanks> start_ranks(const Job& job,
                                        const std::optional<Membership>& membership) {
  DeviceOptions device{.kind = *job.device, .threads = static_cast<int>(*job.threads)};
  if (membership) {
    device.index = membership->gpu;
    return std::make_unique<LocalRanks>(1, [=](const RankMain& main) {
      const std::unique_ptr<Device> own = open_device(device);
      main(*own, *membership->connect(*own));
    });
  }
  if (job.transport == TransportKind::threads) {
    const int count = static_cast<int>(*job.devices);
    return std::make_unique<LocalRanks>(
        count, [=](const RankMain& main) { run_on_threads(count, device, main); });
  }

  LaunchOptions options = launch_options(job, {});
  options.timeout = longest_timeout;
  check_launch(options);
  if (static std::atomic_flag joined; joined.test_and_set()) {
    refuse("a process can join its launcher's job only once; keep the first engine");
  }
  return std::make_unique<LocalRanks>(
      1, [=](const RankMain& main) { launch(options, main); }, /*calls_roll=*/options.ranks > 1);
}

// Each element is zero in all processes but one.
void sum_over_ranks(LocalRank& rank, std::span<float> values) {
  if (!rank.everyone) {
    std::vector<int> all(rank.transport.size());
    std::ranges::generate(all, [next = 0]() mutable { return next++; });
    rank.everyone = rank.transport.group(all);
  }

  const std::int64_t most = std::min(gathered_elements, std::ssize(values));
  const Memory staging = rank.device.allocate(most * size_of(DType::fp32));
  for (std::int64_t begin = 0; begin < std::ssize(values); begin += most) {
    const Buffer buffer{.data = staging.get(), .count = std::min(most, std::ssize(values) - begin)};
    std::byte* const host = std::as_writable_bytes(values.subspan(begin)).data();
    rank.device.upload(buffer.data, host, buffer.bytes());
    rank.everyone->all_reduce({buffer})();
    rank.device.download(host, buffer.data, buffer.bytes());
  }
}

std::string describe_call(const std::string& call, const MicroBatch& batch,
                          const StepOptions& options) {
  Checksum checksum;
  for (const auto& [name, array] : batch) {
    checksum.add(std::as_bytes(std::span(name)));
    checksum.add(std::as_bytes(std::span(array.shape)));
    checksum.add(std::as_bytes(std::span(array.values)));
    checksum.add(std::as_bytes(std::span(array.reals)));
  }
  std::string words = text("{} with the batch {:016x}", call, checksum.value());
  if (options.rate) words += text(" and the rate {}", *options.rate);
  if (options.count) words += text(" and the count {}", *options.count);
  if (options.rows) words += text(" and {} rows", *options.rows);
  return words;
}

}  // namespace

void Engine::State::begin_reading(const std::string& call) const {
  ranks->require_all_at(call);
  if (is_half_loaded) refuse("a load has failed halfway through the weights; load or resume again");
}

void Engine::State::begin_on(const std::string& call, const MicroBatch& batch,
                             const StepOptions& options) const {
  begin_reading(ranks->calls_roll() ? describe_call(call, batch, options) : "");
}

Engine::Engine(const ModelDefinition& model, const Job& job, const WeightSource& start,
               const std::optional<Membership>& membership)
    : state_(std::make_unique<State>()) {
  state_->model = model;
  Job& own = state_->job = resolved_for_engine(job, membership);
  const Workload work{.config = model.config, .writer = model.writer, .rows = own.batch};
  state_->compiled = plan_and_compile(own, work, nominal_cluster(own));
  const Strategy& strategy = state_->compiled.strategy;
  state_->form.emplace(model_of(own, work, strategy, true), own.batch, length_multiple(strategy));
  require_offload_space(own, state_->compiled.footprints);
  if (own.precision == DType::fp16) state_->progress.loss_scale = LossScale::initial;

  const ExecutorOptions options{.lazy = own.lazy,
                                .offload_folder = offload_folder(own),
                                .threads = static_cast<int>(*own.threads)};
  state_->ranks = start_ranks(own, membership);
  state_->ranks->run([&](LocalRank& rank) {
    if (rank.leads()) state_->leads = true;
    rank.executor =
        std::make_unique<Executor>(state_->compiled.program, rank.device, rank.transport, options);
    if (rank.leads() || state_->ranks->count() == 1) state_->slots = rank.executor->slots();
  });

  load_weights([&](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
    if (!start || !start(parameter, begin, values)) initialize(parameter, own.seed, begin, values);
    return true;
  });
}

// A forked process has none of the threads for which the state would wait.
Engine::~Engine() {
  if (state_->ranks->is_forked()) std::ignore = state_.release();
}

const Job& Engine::job() const { return state_->job; }

const std::vector<Parameter>& Engine::parameters() const {
  return state_->compiled.program.graph.parameters;
}

std::int64_t Engine::steps() const { return state_->progress.step; }

bool Engine::leads() const { return state_->leads; }

Step Engine::step(MicroBatch batch, const StepOptions& options) {
  Manifest& progress = state_->progress;
  const Strategy& strategy = state_->compiled.strategy;
  state_->begin_on(text("step {}", steps() + 1), batch, options);
  const std::int64_t rows = state_->form->check(batch, options.rows);
  state_->form->check_shares(rows, share_of_rank(job(), strategy, 0));
  batch.try_emplace("noise", noise_for(rows, job().seed, progress.step + 1));
  const StepSettings settings{.rate = options.rate.value_or(job().lr),
                              .update = progress.updates + 1,
                              .labels = count_of(batch, rows, options.count),
                              .loss_scale = progress.loss_scale};
  if (const bool in_range = settings.rate >= 0 && settings.rate < std::numeric_limits<float>::max();
      !in_range) {
    refuse("the learning rate is {}; give a number from 0 up", settings.rate);
  }

  StepResult result;
  state_->ranks->run([&](LocalRank& rank) {
    const ReplicaShare share = share_of_rank(job(), strategy, rank.transport.rank());
    const StepResult own =
        rank.executor->step(state_->form->split(batch, {.end = rows}, share), settings);
    if (rank.leads() || state_->ranks->count() == 1) result = own;
  });

  progress.step += 1;
  state_->evaluations_since_step = 0;
  progress.updates += result.applied ? 1 : 0;
  const bool tests_scale = job().precision == DType::fp16 && std::isfinite(result.loss);
  if (tests_scale && !rescale(progress, result.applied))
    fail("the gradients overflow fp16 even with no loss scaling; use bf16, fp32 or a lower rate");
  return {.loss = result.loss, .grad_norm = result.grad_norm, .applied = result.applied};
}

void Engine::skip() {
  state_->progress.step += 1;
  state_->evaluations_since_step = 0;
}

Weights Engine::weights() {
  state_->begin_reading("weights");
  Weights weights;
  for (const Parameter& parameter : trained_among(parameters())) {
    weights[parameter.name].resize(parameter.count());
  }

  state_->ranks->run([&](LocalRank& rank) {
    rank.executor->store("weight", [&](const Slice& slice) {
      std::ranges::copy(slice.values, weights.at(slice.parameter.name).begin() + slice.begin);
    });
    if (rank.transport.size() == state_->ranks->count()) return;
    for (auto& [name, values] : weights) sum_over_ranks(rank, values);
  });
  return weights;
}

void Engine::load_weights(const WeightSource& source) {
  state_->ranks->require_all_at("load_weights");
  if (!source) refuse("load_weights has no source; give one, such as weights_in(folder, ...)");

  state_->is_half_loaded = true;
  std::mutex in_turn;
  state_->ranks->attempt([&](LocalRank& rank) {
    const std::scoped_lock lock(in_turn);
    rank.executor->load("weight", [&](const Slice& slice) {
      if (!source(slice.parameter, slice.begin, slice.values)) {
        refuse("the weights to load lack '{}'; give all of the model's", slice.parameter.name);
      }
    });
  });
  state_->is_half_loaded = false;
}

}  // namespace plait
