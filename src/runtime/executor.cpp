#include "runtime/executor.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "compile/memory_beside.h"
#include "runtime/interpreter.h"
#include "runtime/own_weights.h"

namespace plait {
namespace {

Program agreed(Program program, Transport& transport) {
  if (transport.size() != rank_count(program.mesh)) {
    fail("the program is for {} ranks, but {} are running", rank_count(program.mesh),
         transport.size());
  }
  const std::vector<std::string> hashes =
      transport.share(std::to_string(hash_text(to_text(program))));
  for (std::size_t rank = 1; rank < hashes.size(); ++rank) {
    if (hashes[rank] != hashes[0]) {
      fail(
          "rank {} compiled another program than rank 0; give all ranks the same Plait and job, "
          "and if their hosts differ, a --cluster file",
          rank);
    }
  }
  return program;
}

std::unique_ptr<OffloadLane> open_lane(Bytes size, Device& device, const ExecutorOptions& options) {
  if (size == 0) return nullptr;
  auto store = options.offload_folder ? open_disk_store(*options.offload_folder, size)
                                      : open_host_store(size);
  return std::make_unique<OffloadLane>(std::move(store), device, options.threads, options.lazy);
}

}  // namespace

struct Executor::Rank {
  Rank(Program own, Device& device, Transport& transport, const ExecutorOptions& options)
      : program(agreed(std::move(own), transport)),
        device(device),
        transport(transport),
        lazy(options.lazy) {
    const Place place = place_of(program.mesh, transport.rank());
    MemoryPlan plan = plan_memory(program, place);
    if (options.scoring) {
      const MemoryPlan beside = plan_memory_beside(*options.scoring, place, program, plan);
      plan.total = std::max(plan.total, beside.total);
      plan.offloaded = std::max(plan.offloaded, beside.offloaded);
    }

    block = allocate(plan.total);
    device.fill(block.get(), plan.state, std::byte{0});
    lane = open_lane(plan.offloaded, device, options);
    main = std::make_unique<Interpreter>(program, std::move(plan), resources());
  }

  [[nodiscard]] Memory allocate(Bytes size) const {
    Memory memory = device.allocate(size);
    if (lazy) device.fill(memory.get(), size, not_a_number);
    return memory;
  }

  RankResources resources() {
    return {device, transport, groups, {block.get(), annex.get()}, lane.get(), lazy};
  }

  OffloadTimes take_offload_times() const { return lane ? lane->take_times() : OffloadTimes{}; }

  const Program program;
  std::optional<Program> scoring;
  Device& device;
  Transport& transport;
  bool lazy;

  // In this order, so that no transfer outlives its buffers.
  Memory block;
  Memory annex;
  std::unique_ptr<OffloadLane> lane;
  std::unique_ptr<OwnWeights> own_weights;
  Groups groups;
  std::unique_ptr<Interpreter> main;
  std::unique_ptr<Interpreter> scorer;
};

Executor::Executor(Program program, Device& device, Transport& transport,
                   const ExecutorOptions& options)
    : rank_(std::make_unique<Rank>(std::move(program), device, transport, options)) {
  if (options.scoring) set_scoring(*options.scoring);
}

Executor::~Executor() = default;

const Program& Executor::program() const { return rank_->program; }

std::vector<std::string> Executor::slots() const {
  std::vector<std::string> names;
  for (const ValueInfo& value : program().graph.values) {
    const bool is_state = value.lifetime == Lifetime::run && value.parameter >= 0;
    if (is_state && std::ranges::count(names, value.name) == 0) names.push_back(value.name);
  }
  return names;
}

void Executor::load(std::string_view slot, const std::function<void(const Slice&)>& fill) {
  rank_->main->state().load(slot, fill);
}

void Executor::store(std::string_view slot, const std::function<void(const Slice&)>& take) {
  rank_->main->state().store(slot, take);
}

void Executor::lend(std::function<void()> give_back) {
  rank_->main->state().lend(std::move(give_back));
}

OwnWeights& Executor::own_weights() {
  Rank& rank = *rank_;
  if (!rank.own_weights) {
    rank.own_weights = std::make_unique<OwnWeights>(rank.program, rank.main->state(), rank.device,
                                                    rank.transport, rank.groups);
  }
  return *rank.own_weights;
}

StepResult Executor::step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                          std::vector<Activity>* timeline) {
  const auto labels = static_cast<double>(std::max<std::int64_t>(settings.labels, 1));
  Interpreter& trainer = *rank_->main;
  rank_->take_offload_times();  // those of loading, saving and scoring
  trainer.run({.micro_batches = micro_batches,
               .scalars = {{"loss_weight", settings.loss_scale / labels},
                           {"loss_scale", settings.loss_scale},
                           {"rate", settings.rate},
                           {"update", settings.update}}},
              timeline);

  const OffloadTimes offload = rank_->take_offload_times();
  return {.loss = trainer.result("loss")[0] / labels,
          .grad_norm = trainer.result("grad_norm")[0],
          .applied = !std::isnan(trainer.result("factor")[0]),
          .offload_seconds = offload.busy.count(),
          .offload_wait_seconds = offload.waited.count()};
}

void Executor::set_scoring(Program scoring) {
  Rank& rank = *rank_;
  rank.scorer.reset();
  rank.annex.reset();
  rank.scoring = agreed(std::move(scoring), rank.transport);

  const Arena& host = rank.main->arena();
  MemoryPlan plan = plan_memory_beside(*rank.scoring, host.place(), rank.program, host.plan());
  plan = within(std::move(plan), host.plan());
  if (plan.annex > 0) rank.annex = rank.allocate(plan.annex);
  rank.scorer = std::make_unique<Interpreter>(*rank.scoring, std::move(plan), rank.resources());
}

Score Executor::score(std::span<const MicroBatch> micro_batches) {
  Interpreter& scorer = rank_->scorer ? *rank_->scorer : *rank_->main;
  scorer.run({.micro_batches = micro_batches, .scalars = {{"loss_weight", 1}, {"update", 1}}});
  return {.loss = scorer.result("loss")[0],
          .hits = scorer.has_result("hits") ? std::optional<double>(scorer.result("hits")[0])
                                            : std::nullopt};
}

std::vector<float> Executor::logits(const MicroBatch& tokens) {
  rank_->main->run({.micro_batches = {&tokens, 1}});
  return rank_->main->result("logits");
}

}  // namespace plait
