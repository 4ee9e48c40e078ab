// How one value is spread over the mesh. Along an axis that it does not name, it is replicated.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/mesh.h"

namespace plait {

struct Layout {
  // For each dimension, the axes that split it. Where there are several, the inner ones split the
  // outer ones' shares.
  std::vector<Axes> split;

  // The value is the sum of what the ranks along these axes hold.
  Axes partial;

  // The buffer holds the share of every rank along this axis, one after another. That is the form
  // in which a gather delivers, and a reduce-scatter takes, a value.
  Axes stacked;

  // ZeRO: the share's elements are dealt out, in consecutive parts, among groups of this many
  // neighbours along dp. Only the groups then count as replicas, or as terms of a partial sum.
  int flat = 1;

  // Each rank holds the share of the rank this many places before it on the context ring.
  int rotation = 0;

  // The axes that split any dimension.
  [[nodiscard]] Axes splitting() const {
    Axes all;
    for (const Axes axes : split) all = all | axes;
    return all;
  }

  auto operator<=>(const Layout&) const = default;
};

}  // namespace plait
