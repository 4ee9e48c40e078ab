#include "runtime/rank_state.h"

#include <utility>

#include "compile/placement.h"

namespace plait {
namespace {

constexpr std::int64_t chunk_elements = 1 << 20;

}  // namespace

RankState::RankState(const Program& program, Arena& arena, Device& device, OffloadLane* lane)
    : program_(program),
      graph_(program.graph),
      arena_(arena),
      device_(device),
      lane_(lane),
      holders_(holders_of_parameters(graph_, program.mesh.pp)) {}

Range RankState::owned(ValueId value) const {
  const ValueInfo& info = graph_.values[value];
  return owned_elements(info.type.shape, info.layout, program_.mesh, arena_.place(),
                        holders_[info.parameter]);
}

std::vector<RankState::Chunk> RankState::chunks_of(std::string_view slot) const {
  std::vector<Chunk> chunks;
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    const ValueInfo& value = graph_.values[id];
    if (value.lifetime != Lifetime::run || value.name != slot || !arena_.holds(id)) continue;

    const Range held = arena_.held(id);
    for (std::int64_t begin = held.begin; begin < held.end; begin += chunk_elements) {
      chunks.push_back({id, intersect(held, {.begin = begin, .end = begin + chunk_elements})});
    }
  }
  return chunks;
}

Bytes RankState::offset_of(const Chunk& chunk) const {
  return (chunk.elements.begin - arena_.held(chunk.value).begin) *
         size_of(graph_.values[chunk.value].type.dtype);
}

Bytes RankState::home_of(const Chunk& chunk) const {
  return arena_.home({.value = chunk.value}) + offset_of(chunk);
}

std::byte* RankState::address_of(const Chunk& chunk) const {
  return arena_.peek(chunk.value, whole_step).data + offset_of(chunk);
}

void RankState::download(const Chunk& chunk, std::span<std::byte> to) {
  if (graph_.values[chunk.value].offloaded) {
    lane_->fetch(home_of(chunk), to.data(), std::ssize(to))();
  } else {
    device_.download(to.data(), address_of(chunk), std::ssize(to));
  }
}

void RankState::overwrite(const Chunk& chunk, const std::byte* from) {
  take_back();
  const ValueInfo& value = graph_.values[chunk.value];
  const Bytes bytes = chunk.elements.size() * size_of(value.type.dtype);
  if (value.offloaded) {
    lane_->stash(home_of(chunk), from, bytes)();
  } else {
    device_.copy({.to = address_of(chunk), .from = from, .width = bytes});
  }
}

void RankState::visit(const Chunk& chunk, Range some, std::span<float> values,
                      const std::function<void(const Slice&)>& visitor, bool lasts) const {
  const ValueInfo& value = graph_.values[chunk.value];
  const Share share = share_of(value.type.shape, value.layout, program_.mesh, arena_.place());
  for (const auto& [local, global] : stretches_of(value.type.shape, share, some)) {
    visitor({.parameter = graph_.parameters[value.parameter],
             .slot = value.name,
             .begin = global.begin,
             .values = values.subspan(local - chunk.elements.begin, global.size()),
             .lasts = lasts});
  }
}

void RankState::take_back() {
  if (give_back_) std::exchange(give_back_, {})();
}

void RankState::before_running(const Node& node) {
  if (!give_back_) return;
  for (const ValueId output : node.outputs) {
    const ValueId buffer = buffer_of(graph_, output, whole_step).value;
    if (graph_.values[buffer].lifetime == Lifetime::run) take_back();
  }
}

void RankState::load(std::string_view slot, const std::function<void(const Slice&)>& fill) {
  take_back();
  std::vector<float> values;
  std::vector<std::byte> stored;
  for (const Chunk& chunk : chunks_of(slot)) {
    const ValueInfo& value = graph_.values[chunk.value];
    values.resize(chunk.elements.size());
    stored.resize(values.size() * size_of(value.type.dtype));
    visit(chunk, chunk.elements, values, fill);
    narrow(values, value.type.dtype, stored.data());

    if (value.offloaded) {
      lane_->stash(home_of(chunk), stored.data(), std::ssize(stored))();
    } else {
      device_.upload(address_of(chunk), stored.data(), std::ssize(stored));
    }
  }
}

void RankState::store(std::string_view slot, const std::function<void(const Slice&)>& take) {
  std::vector<float> values;
  std::vector<std::byte> stored;
  for (const Chunk& chunk : chunks_of(slot)) {
    const Range own = intersect(chunk.elements, owned(chunk.value));
    const ValueInfo& value = graph_.values[chunk.value];
    if (own.empty() || is_frozen(graph_, value)) continue;

    if (device_.kind() == DeviceKind::cpu && value.type.dtype == DType::fp32 && !value.offloaded) {
      auto* const data = reinterpret_cast<float*>(address_of(chunk));
      visit(chunk, own, std::span(data, chunk.elements.size()), take,
            /*lasts=*/true);
      continue;
    }
    values.resize(chunk.elements.size());
    stored.resize(values.size() * size_of(value.type.dtype));
    download(chunk, stored);
    widen(stored.data(), value.type.dtype, values);
    visit(chunk, own, values, take);
  }
}

}  // namespace plait
