#include "compile/weight_pieces.h"

#include <algorithm>

#include "compile/memory.h"
#include "compile/placement.h"
#include "graph/share.h"

namespace plait {
namespace {

constexpr std::int64_t page = home_alignment / sizeof(float);

}  // namespace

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

Range part_of(Range held, std::int64_t sharer, std::int64_t sharers) {
  const Range pages = even_part({.end = divide_up(held.size(), page)}, sharer, sharers);
  return {.begin = std::min(held.end, held.begin + (pages.begin * page)),
          .end = std::min(held.end, held.begin + (pages.end * page))};
}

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

}  // namespace plait
