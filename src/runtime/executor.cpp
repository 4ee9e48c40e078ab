#include "runtime/executor.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "graph/op.h"
#include "runtime/arena.h"
#include "runtime/offloads.h"
#include "runtime/rank_state.h"
#include "runtime/reshard.h"
#include "runtime/transfers.h"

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
      fail("rank {} compiled another program than rank 0; give all ranks the same Plait and job",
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

class Executor::Rank {
 public:
  Rank(Program program, Device& device, Transport& transport, const ExecutorOptions& options)
      : program_(agreed(std::move(program), transport)),
        place_(place_of(program_.mesh, transport.rank())),
        device_(device),
        arena_(program_, place_, device, options.lazy),
        lane_(open_lane(arena_.offloaded_bytes(), device, options)),
        state_(program_, arena_, device, lane_.get()),
        offloads_(program_.graph, arena_, lane_.get()),
        transfers_(program_, arena_, transport, options.lazy) {}

  [[nodiscard]] const Program& program() const { return program_; }

  [[nodiscard]] RankState& state() { return state_; }

  StepResult step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                  std::vector<Activity>* activities) {
    const auto labels = static_cast<double>(std::max<std::int64_t>(settings.labels, 1));
    arena_.begin_step({.micro_batches = micro_batches,
                       .scalars = {{"loss_weight", settings.loss_scale / labels},
                                   {"loss_scale", settings.loss_scale},
                                   {"rate", settings.rate},
                                   {"update", settings.update}}});

    take_offload_times();  // those of loading and saving

    std::optional<Timeline> timeline;
    if (activities != nullptr) timeline.emplace(graph(), *activities);
    for (const Instruction& instruction : program_.ranks[place_.pp]) {
      run(instruction);
      if (!timeline) continue;
      device_.synchronize();
      timeline->finished(instruction);
    }

    const OffloadTimes offload = take_offload_times();
    return {.loss = result("loss") / labels,
            .grad_norm = result("grad_norm"),
            .applied = !std::isnan(result("factor")),
            .offload_seconds = offload.busy.count(),
            .offload_wait_seconds = offload.waited.count()};
  }

 private:
  [[nodiscard]] const Graph& graph() const { return program_.graph; }

  float result(const std::string& name) { return arena_.download_scalar(graph().results.at(name)); }

  OffloadTimes take_offload_times() { return lane_ ? lane_->take_times() : OffloadTimes{}; }

  void run(const Instruction& instruction) {
    const auto [opcode, subject, micro_batch] = instruction;
    switch (opcode) {
      case Opcode::compute: compute(graph().nodes[subject], micro_batch); break;
      case Opcode::start: transfers_.start(subject, micro_batch); break;
      case Opcode::wait: transfers_.wait(subject, micro_batch); break;
      case Opcode::free: arena_.release({subject, micro_batch}); break;
      case Opcode::fetch: offloads_.fetch({subject, micro_batch}); break;
      case Opcode::stash: offloads_.stash({subject, micro_batch}); break;
      case Opcode::settle: offloads_.settle({subject, micro_batch}); break;
    }
  }

  // A flat value, or only `some` elements of any, is a tensor of one dimension.
  [[nodiscard]] Tensor tensor(const View& view, std::optional<Range> some = {}) const {
    Tensor tensor{.data = view.data,
                  .dtype = view.type.dtype,
                  .accumulate = view.accumulate,
                  .host = view.host};
    Share share = arena_.share(view);
    if (some || view.layout.flat > 1) {
      const Range held = held_elements(share, view.layout, place_);
      const Range elements = some.value_or(held);
      tensor.data += (elements.begin - held.begin) * size_of(tensor.dtype);
      tensor.dims = {
          {.size = elements.size(), .whole = element_count(share), .ranges = {elements}}};
      return tensor;
    }

    for (std::size_t dim = 0; dim < share.size(); ++dim) {
      tensor.dims.push_back({.size = index_count(share[dim]),
                             .whole = view.type.shape[dim].size,
                             .ranges = std::move(share[dim])});
    }
    return tensor;
  }

  void compute(const Node& node, int micro_batch) {
    if (runs_on_host(graph(), node)) return offloads_.update(node);
    if (node.op == &op::reshard || node.op == &op::to_tiles || node.op == &op::from_tiles) {
      return rearrange(node, micro_batch);
    }

    Call call{.attributes = node.attributes};
    for (const ValueId input : node.inputs) {
      const View view = arena_.read(input, micro_batch);
      call.inputs.push_back(node.op == &op::total ? tensor(view, state_.owned(input))
                                                  : tensor(view));
    }

    if (std::ranges::any_of(call.inputs, [](const Tensor& input) { return input.count() == 0; })) {
      write_zeros(node, micro_batch);
      return;
    }
    for (const ValueId output : node.outputs) {
      call.outputs.push_back(tensor(arena_.write(output, micro_batch)));
    }
    device_.run(node.op->name, call);
  }

  void rearrange(const Node& node, int micro_batch) {
    for (const ValueId input : node.inputs) {
      for (const ValueId output : node.outputs) {
        reshard(arena_.read(input, micro_batch), arena_.write(output, micro_batch), program_.mesh,
                place_, device_);
      }
    }
  }

  // An op on no rows has outputs that are empty too, or sums over nothing.
  void write_zeros(const Node& node, int micro_batch) {
    for (const ValueId output : node.outputs) {
      if (graph().values[output].lifetime == Lifetime::sum) continue;
      const View view = arena_.write(output, micro_batch);
      device_.fill(view.data, arena_.bytes(view), std::byte{0});
    }
  }

  Program program_;
  Place place_;
  Device& device_;
  Arena arena_;

  // After the arena, so that no transfer outlives its buffers.
  std::unique_ptr<OffloadLane> lane_;  // null if nothing is offloaded
  RankState state_;
  Offloads offloads_;
  Transfers transfers_;
};

Executor::Executor(Program program, Device& device, Transport& transport,
                   const ExecutorOptions& options)
    : rank_(std::make_unique<Rank>(std::move(program), device, transport, options)) {}

Executor::~Executor() = default;

const Program& Executor::program() const { return rank_->program(); }

std::vector<std::string> Executor::slots() const {
  std::vector<std::string> names;
  for (const ValueInfo& value : program().graph.values) {
    if (value.lifetime != Lifetime::run || value.parameter != 0) continue;
    if (tile_of(value.type.shape).value_or(0) == 0) names.push_back(value.name);
  }
  return names;
}

void Executor::load(std::string_view slot, const std::function<void(const Slice&)>& fill) {
  rank_->state().load(slot, fill);
}

void Executor::store(std::string_view slot, const std::function<void(const Slice&)>& take) {
  rank_->state().store(slot, take);
}

StepResult Executor::step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                          std::vector<Activity>* timeline) {
  return rank_->step(micro_batches, settings, timeline);
}

}  // namespace plait
