#include "runtime/offload_lane.h"

#include <array>
#include <utility>

#include "compile/memory.h"
#include "graph/op.h"

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

// Two are being filled while two are being drained.
constexpr std::int64_t staging_slots = 4;
constexpr Bytes slot_bytes = offload_staging_bytes / staging_slots;

// An update shares a slot among the gradient, the weight and two moments.
constexpr Bytes operand_bytes = slot_bytes / 4;

std::span<std::byte> pages(std::byte* first, Bytes bytes) {
  return {first, static_cast<std::size_t>(round_up(bytes, home_alignment))};
}

}  // namespace

OffloadLane::OffloadLane(std::unique_ptr<OffloadStore> store, Device& device, int threads,
                         bool lazy)
    : device_(device),
      host_(open_device({.threads = threads})),
      staging_(device.allocate_pinned(offload_staging_bytes)),
      store_(std::move(store)),
      worker_(lazy) {
  for (std::int64_t slot = 0; slot < staging_slots; ++slot) {
    slots_.push_back({staging_.get() + (slot * slot_bytes), device.side_stream()});
  }
}

Wait OffloadLane::enqueue(std::function<void()> task) {
  Wait done = worker_.add([this, task = std::move(task), ready = device_.record()] {
    slots_[0].stream->wait(ready);
    slots_[0].stream->synchronize();
    const Clock::time_point began = Clock::now();
    task();
    busy_seconds_ += std::chrono::duration<double>(Clock::now() - began).count();
  });
  return [this, done = std::move(done)] {
    const Clock::time_point began = Clock::now();
    done();
    waited_ += Clock::now() - began;
  };
}

OffloadTimes OffloadLane::take_times() {
  return {.busy = std::chrono::duration<double>(busy_seconds_.exchange(0)),
          .waited = std::exchange(waited_, {})};
}

// Passes [0, count) through the staging slots, `step` at a time.
void OffloadLane::relay(std::int64_t count, std::int64_t step, const Stage& fill,
                        const Stage& drain) {
  std::array<Waits, staging_slots> pending;
  const std::int64_t chunks = divide_up(count, step);
  const auto advance = [&](std::int64_t chunk, const Stage& stage) {
    if (chunk < 0 || chunk >= chunks) return;
    Waits& waits = pending.at(chunk % staging_slots);
    for (const Wait& wait : waits) wait();
    waits = stage({.begin = chunk * step, .end = std::min(count, (chunk + 1) * step)},
                  slots_[chunk % staging_slots]);
  };

  constexpr std::int64_t lead = staging_slots / 2;
  for (std::int64_t chunk = 0; chunk < chunks + lead; ++chunk) {
    advance(chunk, fill);
    advance(chunk - lead, drain);
    worker_.show_progress();
  }
  for (const Waits& waits : pending) {
    for (const Wait& wait : waits) wait();
  }
}

Wait OffloadLane::Slot::copy(std::byte* to, const std::byte* from, Bytes bytes) const {
  stream->copy({.to = to, .from = from, .width = bytes});
  return [this] { stream->synchronize(); };
}

Wait OffloadLane::fetch(Bytes home, std::byte* to, Bytes bytes) {
  const Stage read = [=, this](Range part, const Slot& slot) -> Waits {
    return {store_->read(home + part.begin, pages(slot.data, part.size()))};
  };
  const Stage upload = [=](Range part, const Slot& slot) -> Waits {
    return {slot.copy(to + part.begin, slot.data, part.size())};
  };
  return enqueue([=, this] { relay(bytes, slot_bytes, read, upload); });
}

Wait OffloadLane::stash(Bytes home, const std::byte* from, Bytes bytes) {
  const Stage download = [=](Range part, const Slot& slot) -> Waits {
    return {slot.copy(slot.data, from + part.begin, part.size())};
  };
  const Stage write = [=, this](Range part, const Slot& slot) -> Waits {
    return {store_->write(home + part.begin, pages(slot.data, part.size()))};
  };
  return enqueue([=, this] { relay(bytes, slot_bytes, download, write); });
}

void OffloadLane::update(const HostUpdate& update) {
  enqueue([&] { run_update(update); })();
}

// Homes in host memory are updated where they are. All else passes through the staging slots.
void OffloadLane::run_update(const HostUpdate& update) {
  const auto piece = [&](std::size_t index, Range part, const Slot& slot) {
    const auto& [dtype, home, data] = update.operands[index];
    const bool is_in_place = home && store_->contents() != nullptr;
    return Tensor{.data = is_in_place ? store_->contents() + *home + (part.begin * size_of(dtype))
                                      : slot.data + (index * operand_bytes),
                  .dtype = dtype,
                  .dims = {{.size = part.size(), .whole = update.count, .ranges = {part}}}};
  };

  const Stage gather = [&](Range part, const Slot& slot) {
    Waits waits;
    for (std::size_t i = 0; i < update.operands.size(); ++i) {
      const auto& [dtype, home, data] = update.operands[i];
      const Tensor tensor = piece(i, part, slot);
      const Bytes skipped = part.begin * size_of(dtype);
      if (!home) {
        waits.push_back(slot.copy(tensor.data, data + skipped, tensor.bytes()));
      } else if (store_->contents() == nullptr) {
        waits.push_back(store_->read(*home + skipped, pages(tensor.data, tensor.bytes())));
      }
    }
    return waits;
  };

  std::vector<float> scalars = update.scalars;
  const Stage apply = [&](Range part, const Slot& slot) {
    Call call{.attributes = update.node.attributes, .inputs = {piece(0, part, slot)}};
    for (float& scalar : scalars)
      call.inputs.push_back({.data = reinterpret_cast<std::byte*>(&scalar)});
    for (std::size_t i = 1; i < update.operands.size(); ++i)
      call.outputs.push_back(piece(i, part, slot));
    host_->run(update.node.op->name, call);

    Waits waits;
    for (std::size_t i = 0; i < call.outputs.size() && store_->contents() == nullptr; ++i) {
      const Tensor& state = call.outputs[i];
      const Bytes home = update.operands[i + 1].home.value() + (part.begin * size_of(state.dtype));
      waits.push_back(store_->write(home, pages(state.data, state.bytes())));
    }
    return waits;
  };

  relay(update.count, operand_bytes / size_of(DType::fp32), gather, apply);
}

}  // namespace plait
