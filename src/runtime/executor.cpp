#include "runtime/executor.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "runtime/arena.h"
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

}  // namespace

class Executor::Rank {
 public:
  Rank(Program program, Device& device, Transport& transport, ExecutorOptions options)
      : program_(agreed(std::move(program), transport)),
        place_(place_of(program_.mesh, transport.rank())),
        holders_(holders_of_parameters(program_.graph, program_.mesh.pp)),
        device_(device),
        arena_(program_, place_, device, options.lazy),
        transfers_(program_, arena_, transport, options.lazy) {}

  [[nodiscard]] const Program& program() const { return program_; }

  enum class Direction : std::uint8_t { load, store };

  void visit_state(std::string_view slot, Direction direction,
                   const std::function<void(const Slice&)>& visit) {
    constexpr std::int64_t most_at_once = 1 << 20;
    std::vector<float> staging(most_at_once);
    auto* const host = reinterpret_cast<std::byte*>(staging.data());

    for (ValueId id = 0; id < std::ssize(graph().values); ++id) {
      const ValueInfo& value = graph().values[id];
      if (value.lifetime != Lifetime::run || value.name != slot || !arena_.holds(id)) continue;

      const View view = arena_.peek(id, whole_step);
      const Share share = arena_.share(view);
      const Range held = held_elements(share, view.layout, place_);
      const Range elements = direction == Direction::store ? owned(id) : held;
      for (const auto& [local, global] : stretches_of(view.type.shape, share, elements)) {
        for (std::int64_t done = 0; done < global.size(); done += most_at_once) {
          const std::span values(staging.data(), std::min(most_at_once, global.size() - done));
          std::byte* const data = view.data + ((local - held.begin + done) * sizeof(float));

          if (direction == Direction::store) device_.download(host, data, values.size_bytes());
          visit({.parameter = graph().parameters[value.parameter],
                 .slot = slot,
                 .begin = global.begin + done,
                 .values = values});
          if (direction == Direction::load) device_.upload(data, host, values.size_bytes());
        }
      }
    }
  }

  StepResult step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                  std::vector<Activity>* activities) {
    const auto labels = static_cast<double>(std::max<std::int64_t>(settings.labels, 1));
    arena_.begin_step({.micro_batches = micro_batches,
                       .scalars = {{"loss_weight", settings.loss_scale / labels},
                                   {"loss_scale", settings.loss_scale},
                                   {"rate", settings.rate},
                                   {"update", settings.update}}});

    std::optional<Timeline> timeline;
    if (activities != nullptr) timeline.emplace(graph(), *activities);
    for (const Instruction& instruction : program_.ranks[place_.pp]) {
      run(instruction);
      if (!timeline) continue;
      device_.synchronize();
      timeline->finished(instruction);
    }

    return {.loss = result("loss") / labels,
            .grad_norm = result("grad_norm"),
            .applied = !std::isnan(result("factor"))};
  }

 private:
  [[nodiscard]] const Graph& graph() const { return program_.graph; }

  [[nodiscard]] Range owned(ValueId id) const {
    const ValueInfo& value = graph().values[id];
    return owned_elements(value.type.shape, value.layout, program_.mesh, place_,
                          holders_[value.parameter]);
  }

  float result(const std::string& name) {
    float value = 0;
    const View view = arena_.read(graph().results.at(name), whole_step);
    device_.download(reinterpret_cast<std::byte*>(&value), view.data, sizeof value);
    return value;
  }

  void run(const Instruction& instruction) {
    const auto [opcode, subject, micro_batch] = instruction;
    switch (opcode) {
      case Opcode::compute: compute(graph().nodes[subject], micro_batch); break;
      case Opcode::start: transfers_.start(subject, micro_batch); break;
      case Opcode::wait: transfers_.wait(subject, micro_batch); break;
      case Opcode::free: arena_.release({.value = subject, .micro_batch = micro_batch}); break;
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
    if (node.op == &op::reshard) {
      reshard(arena_.read(node.inputs[0], micro_batch), arena_.write(node.outputs[0], micro_batch),
              program_.mesh, place_, device_);
      return;
    }

    Call call{.attributes = node.attributes};
    for (const ValueId input : node.inputs) {
      const View view = arena_.read(input, micro_batch);
      call.inputs.push_back(node.op == &op::total ? tensor(view, owned(input)) : tensor(view));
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
  std::vector<std::vector<int>> holders_;
  Device& device_;
  Arena arena_;
  Transfers transfers_;  // last, so that no transfer outlives its buffers
};

Executor::Executor(Program program, Device& device, Transport& transport, ExecutorOptions options)
    : rank_(std::make_unique<Rank>(std::move(program), device, transport, options)) {}

Executor::~Executor() = default;

const Program& Executor::program() const { return rank_->program(); }

std::vector<std::string> Executor::slots() const {
  std::vector<std::string> names;
  for (const ValueInfo& value : program().graph.values) {
    if (value.lifetime == Lifetime::run && value.parameter == 0) names.push_back(value.name);
  }
  return names;
}

void Executor::load(std::string_view slot, const std::function<void(const Slice&)>& fill) {
  rank_->visit_state(slot, Rank::Direction::load, fill);
}

void Executor::store(std::string_view slot, const std::function<void(const Slice&)>& take) {
  rank_->visit_state(slot, Rank::Direction::store, take);
}

StepResult Executor::step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                          std::vector<Activity>* timeline) {
  return rank_->step(micro_batches, settings, timeline);
}

}  // namespace plait
