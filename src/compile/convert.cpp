#include "compile/convert.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

// The axes among `axes` that are outside `axis`.
Axes outside(Axes axes, Axis axis) {
  for (const Axis other : all_axes) {
    if (other >= axis) axes = axes - Axes{other};
  }
  return axes;
}

// Whether each share under `inner` lies within the same rank's share under `outer`.
bool nests(Axes inner, Axes outer) {
  return inner == outer ||
         std::ranges::any_of(all_axes, [&](Axis axis) { return outside(inner, axis) == outer; });
}

// Under another split, a tile of the same number has other indices.
void require_same_tile(const ValueInfo& value, const Layout& target) {
  for (std::size_t dim = 0; dim < target.split.size(); ++dim) {
    const Dim& own = value.type.shape[dim];
    if (own.tiles == 1 || value.layout.split[dim] == target.split[dim]) continue;
    fail("the tiles of '{}' are split in two ways; leave out --tile", own.name);
  }
}

// The backward phase may want a conversion's result too, and it runs before the weight phase.
Site before_weight_phase(Site site) {
  if (site.phase == Phase::weight) site.phase = Phase::backward;
  return site;
}

}  // namespace

Layout scattered(Layout gradient, int ranks, const Mesh& mesh) {
  gradient.flat = ranks;
  if (ranks == mesh.dp) gradient.partial = gradient.partial - Axes{Axis::dp};
  return gradient;
}

void Converter::append(Node node) {
  for (const ValueId output : node.outputs) written_at_[output] = site_of(node);
  graph_.nodes.push_back(std::move(node));
}

ValueId Converter::append_move(const Op& op, ValueId value, const Layout& layout, const Site& site,
                               Axes over) {
  const ValueId moved =
      graph_.add({.type = graph_.values[value].type,
                  .lifetime = is_per_step(site.phase) ? Lifetime::step : Lifetime::micro_batch,
                  .layout = layout,
                  .parameter = graph_.values[value].parameter});
  append({.op = &op,
          .inputs = {value},
          .outputs = {moved},
          .phase = site.phase,
          .block = site.block,
          .over = over,
          .stages = site.stages});
  return moved;
}

ValueId Converter::move(const Op& op, ValueId value, const Layout& layout, const Site& site,
                        Axes over) {
  const auto [known, is_new] = known_.try_emplace({value, layout, site.stages});
  if (is_new) known->second = append_move(op, value, layout, site, over);
  return known->second;
}

ValueId Converter::gather_weight(ValueId weight, Site site) {
  site = before_weight_phase(site);
  const std::tuple key{weight, site.phase, site.block};
  if (tile_of(graph_.shape(weight)) && !is_per_step(site.phase) && last_tile_ != key) {
    gathered_weights_.erase(key);
    last_tile_ = key;
  }

  const auto [known, is_new] = gathered_weights_.try_emplace(key);
  Layout whole = layout_of(weight);
  whole.flat = 1;
  if (is_new) known->second = append_move(op::all_gather, weight, whole, site, {Axis::dp});
  return known->second;
}

ValueId Converter::convert(ValueId value, const Layout& target, const Site& reader) {
  if (graph_.values[value].is_input()) return input_as(value, target);
  require_same_tile(graph_.values[value], target);

  const bool is_late = written_at_.contains(value) && written_at_.at(value).phase == Phase::weight;
  const Site site = is_late ? reader : before_weight_phase(reader);

  // A partial sum is reduced where it is made: once, however many stages read it.
  const bool is_sum = graph_.values[value].lifetime == Lifetime::sum;
  const Site origin = is_sum || !written_at_.contains(value) ? site : written_at_.at(value);
  if (Layout terms = layout_of(value); target.flat > terms.flat) {
    // ZeRO deals out a sum over the replicas. What it has dealt cannot be resharded, so along the
    // other axes the terms must first be split, and partial, as the target is.
    terms.split = target.split;
    terms.partial = (terms.partial - target.splitting()) | target.partial | Axes{Axis::dp};
    if (terms != layout_of(value)) return convert(convert(value, terms, reader), target, reader);
    value = scatter_gradient(value, target.flat, origin);
  }
  value = reduce(value, target, origin);
  if (is_sum && target.flat == 1) value = sum_overlaps(value, site);
  return slice(gather(value, target, site), target, site);
}

ValueId Converter::scatter_gradient(ValueId value, int ranks, const Site& site) {
  value = sum_overlaps(value, site);
  return move(op::reduce_scatter, value, scattered(layout_of(value), ranks, mesh_), site,
              {Axis::dp});
}

// Where the target splits a dimension along a partial axis, a reduce-scatter does both at once.
ValueId Converter::reduce(ValueId value, const Layout& target, const Site& site) {
  for (const Axis axis : all_axes) {
    for (std::size_t dim = 0; dim < target.split.size(); ++dim) {
      Layout layout = layout_of(value);
      if (!(layout.partial & target.split[dim]).has(axis)) continue;
      if (layout.split[dim] != outside(target.split[dim], axis)) continue;

      layout.split[dim] = layout.split[dim] | Axes{axis};
      layout.stacked = {axis};
      value = move(op::reshard, value, layout, site);
      layout.stacked = {};
      layout.partial = layout.partial - Axes{axis};
      value = move(op::reduce_scatter, value, layout, site, {axis});
    }
  }

  Layout layout = layout_of(value);
  const Axes over = layout.partial - target.partial;
  layout.partial = layout.partial - over;
  return over.empty() ? value : move(op::all_reduce, value, layout, site, over);
}

// Gathers, from the innermost axis out, until what is left to do is local.
ValueId Converter::gather(ValueId value, const Layout& target, const Site& site) {
  for (std::size_t dim = 0; dim < target.split.size(); ++dim) {
    for (const Axis axis : all_axes | std::views::reverse) {
      Layout layout = layout_of(value);
      if (!layout.split[dim].has(axis) || nests(target.split[dim], layout.split[dim])) continue;

      layout.stacked = {axis};
      value = move(op::all_gather, value, layout, site, {axis});
      layout.stacked = {};
      layout.split[dim] = layout.split[dim] - Axes{axis};
      value = move(op::reshard, value, layout, site);
    }
  }
  return value;
}

// A reshard changes one dimension at a time.
ValueId Converter::slice(ValueId value, const Layout& target, const Site& site) {
  for (std::size_t dim = 0; dim < target.split.size(); ++dim) {
    Layout layout = layout_of(value);
    if (std::exchange(layout.split[dim], target.split[dim]) == target.split[dim]) continue;
    value = move(op::reshard, value, layout, site);
  }
  return layout_of(value) == target ? value : move(op::reshard, value, target, site);
}

// Ranks that hold the same KV head each have the part of its gradient that their queries caused.
ValueId Converter::sum_overlaps(ValueId value, const Site& site) {
  const Layout own = layout_of(value);
  if (!shares_overlap(graph_.shape(value), own, mesh_)) return value;

  Layout whole = own;
  for (Axes& split : whole.split) split = split - Axes{Axis::tp};
  Layout padded = whole;
  padded.partial = padded.partial | Axes{Axis::tp};
  value = move(op::all_reduce, move(op::reshard, value, padded, site), whole, site, {Axis::tp});
  return move(op::reshard, value, own, site);
}

// Every rank has the whole of an input on the host, so it is simply fed again in another layout.
ValueId Converter::input_as(ValueId input, const Layout& target) {
  const auto [known, is_new] = known_.try_emplace({input, target, {}});
  if (is_new) {
    ValueInfo share = graph_.values[input];
    share.layout = target;
    known->second = graph_.add(share);
  }
  return known->second;
}

}  // namespace plait
