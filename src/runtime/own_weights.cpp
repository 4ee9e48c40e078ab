#include "runtime/own_weights.h"

#include "compile/placement.h"

namespace plait {
namespace {

constexpr Bytes element_bytes = sizeof(float);

}  // namespace

OwnWeights::OwnWeights(const Program& program, RankState& state, Device& device,
                       Transport& transport, Groups& groups)
    : state_(state),
      device_(device),
      pieces_(pieces_of(program, place_of(program.mesh, transport.rank()))),
      staging_(device.allocate(WeightPiece::longest * element_bytes)) {
  const Mesh& mesh = program.mesh;
  const std::vector<std::vector<int>> holders = holders_of_parameters(program.graph, mesh.pp);
  for (const WeightPiece& piece : pieces_) {
    const auto [entry, is_new] = sharers_.try_emplace(piece.value);
    if (!is_new) continue;

    const ValueInfo& value = program.graph.values[piece.value];
    const std::vector<int>& stages = holders[piece.parameter];
    const std::vector<int> ranks =
        sharers_of(value.layout, mesh, place_of(mesh, transport.rank()), stages);
    if (ranks.size() > 1 && !groups.contains(ranks)) groups[ranks] = transport.group(ranks);

    const Place first = place_of(mesh, ranks.front());
    entry->second = {
        .group = ranks.size() > 1 ? groups.at(ranks).get() : nullptr,
        .count = static_cast<int>(ranks.size()),
        .first_unique = owned_elements(value.type.shape, value.layout, mesh, first, stages).begin};
  }
}

void OwnWeights::read(const WeightPiece& piece, std::span<float> values) {
  if (!piece.own.empty()) state_.download({piece.value, piece.own}, std::as_writable_bytes(values));
}

void OwnWeights::write(const WeightPiece& piece, std::span<const float> values) {
  const Buffer whole = {.data = staging_.get(), .count = piece.held.size()};
  const Buffer part = {.data = whole.data + ((piece.own.begin - piece.held.begin) * element_bytes),
                       .count = piece.own.size()};
  if (part.count > 0) device_.upload(part.data, std::as_bytes(values).data(), part.bytes());

  if (const Sharers& sharers = sharers_.at(piece.value); sharers.group != nullptr) {
    std::vector<std::int64_t> counts(sharers.count);
    for (int i = 0; i < sharers.count; ++i)
      counts[i] = part_of(piece.held, i, sharers.count).size();
    sharers.group->all_gather(part, whole, std::move(counts))();
  }
  state_.overwrite({piece.value, piece.held}, whole.data);
}

void OwnWeights::show_all(const WeightPiece& piece, std::span<float> values,
                          const Visitor& visitor) const {
  state_.visit({piece.value, piece.own}, piece.own, values, visitor);
}

void OwnWeights::show_once(const WeightPiece& piece, std::span<float> values,
                           const Visitor& visitor) const {
  const Range unique = {.begin = sharers_.at(piece.value).first_unique, .end = piece.own.end};
  state_.visit({piece.value, piece.own}, intersect(piece.own, unique), values, visitor);
}

}  // namespace plait
