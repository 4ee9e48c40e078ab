// Turns a value into the same value in another layout, by appending collectives to a graph.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "graph/graph.h"

namespace plait {

// When and where a node runs.
struct Site {
  Phase phase = Phase::forward;
  int block = 0;
  std::vector<int> stages;
};

inline Site site_of(const Node& node) {
  return {.phase = node.phase, .block = node.block, .stages = node.stages};
}

// A gradient's layout once it is summed within each of ZeRO's groups, and each member has its part.
Layout scattered(Layout gradient, int ranks, const Mesh& mesh);

class Converter {
 public:
  Converter(Graph& graph, const Mesh& mesh) : graph_(graph), mesh_(mesh) {}

  // `value` in the layout `target`, for a node at `reader`. Nothing is converted twice on one
  // stage.
  ValueId convert(ValueId value, const Layout& target, const Site& reader);

  // A whole weight from ZeRO's parts of it. Each phase of each block gathers its own, and a
  // tile is kept only until the next is gathered.
  ValueId gather_weight(ValueId weight, Site site);

  // Appends a node of the original graph, whose operands have their layouts.
  void append(Node node);

 private:
  // Both give `value` in another layout. `append_move` always appends a node to do so.
  ValueId append_move(const Op& op, ValueId value, const Layout& layout, const Site& site,
                      Axes over);
  ValueId move(const Op& op, ValueId value, const Layout& layout, const Site& site, Axes over = {});

  ValueId scatter_gradient(ValueId value, int ranks, const Site& site);
  ValueId reduce(ValueId value, const Layout& target, const Site& site);
  ValueId gather(ValueId value, const Layout& target, const Site& site);
  ValueId slice(ValueId value, const Layout& target, const Site& site);
  ValueId sum_overlaps(ValueId value, const Site& site);
  ValueId input_as(ValueId input, const Layout& target);

  [[nodiscard]] Layout layout_of(ValueId value) const { return graph_.values[value].layout; }

  Graph& graph_;
  Mesh mesh_;
  std::map<ValueId, Site> written_at_;
  std::map<std::tuple<ValueId, Layout, std::vector<int>>, ValueId> known_;
  std::map<std::tuple<ValueId, Phase, int>, ValueId> gathered_weights_;
  std::optional<std::tuple<ValueId, Phase, int>> last_tile_;
};

}  // namespace plait
