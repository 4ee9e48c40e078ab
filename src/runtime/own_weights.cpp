#include "runtime/own_weights.h"

#include <algorithm>

#include "compile/placement.h"

namespace plait {
namespace {

constexpr Bytes element_bytes = sizeof(float);
constexpr std::int64_t page = home_alignment / element_bytes;

// In ascending order. `holders` are the pipeline ranks that have the value.
std::vector<int> sharers_of(const Layout& layout, const Mesh& mesh, const Place& own,
                            const std::vector<int>& holders) {
  const Axes replicated = Axes{Axis::pp, Axis::dp, Axis::cp, Axis::tp} - layout.splitting();
  std::vector<int> ranks;
  for (const Place& place : places_along(mesh, own, replicated)) {
    const bool has_same_part = place.dp % layout.flat == own.dp % layout.flat;
    if (has_same_part && std::ranges::count(holders, place.pp) > 0)
      ranks.push_back(rank_at(mesh, place));
  }
  return ranks;
}

// Whole pages, since an offloaded value is read from page boundaries.
Range part_of(Range held, std::int64_t sharer, std::int64_t sharers) {
  const Range pages = even_part({.end = divide_up(held.size(), page)}, sharer, sharers);
  return {.begin = std::min(held.end, held.begin + (pages.begin * page)),
          .end = std::min(held.end, held.begin + (pages.end * page))};
}

}  // namespace

std::vector<WeightPiece> pieces_of(const Program& program, const Place& place) {
  const Graph& graph = program.graph;
  const std::vector<std::vector<int>> holders = holders_of_parameters(graph, program.mesh.pp);

  std::vector<WeightPiece> pieces;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& value = graph.values[id];
    if (!is_trained_state(graph, value) || value.name != "weight") continue;
    const std::vector<int> ranks =
        sharers_of(value.layout, program.mesh, place, holders[value.parameter]);
    const auto sharer = std::ranges::find(ranks, rank_at(program.mesh, place));
    if (sharer == ranks.end()) continue;

    const Share share = share_of(value.type.shape, value.layout, program.mesh, place);
    const Range all = held_elements(share, value.layout, program.mesh, place);
    for (std::int64_t begin = all.begin; begin < all.end; begin += WeightPiece::longest) {
      const Range held = intersect(all, {.begin = begin, .end = begin + WeightPiece::longest});
      pieces.push_back({.value = id,
                        .parameter = value.parameter,
                        .held = held,
                        .own = part_of(held, sharer - ranks.begin(), std::ssize(ranks)),
                        .place = array_length(pieces)});
    }
  }
  return pieces;
}

std::int64_t array_length(std::span<const WeightPiece> pieces) {
  return pieces.empty() ? 0 : pieces.back().place + round_up(pieces.back().own.size(), page);
}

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
