#include "graph/share.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

// Appends the indices that stand at positions `wanted` of `ranges`.
void append_slice(const Ranges& ranges, Range wanted, Ranges& result) {
  std::int64_t position = 0;
  for (const Range& range : ranges) {
    const Range part = intersect(wanted, {.begin = position, .end = position + range.size()});
    const std::int64_t begin = range.begin + part.begin - position;
    position += range.size();
    if (part.empty()) continue;

    if (!result.empty() && result.back().end == begin) {
      result.back().end += part.size();
    } else {
      result.push_back({.begin = begin, .end = begin + part.size()});
    }
  }
}

Ranges ranges_of(const Dim& dim, Axes split, const Mesh& mesh, const Place& place) {
  Ranges held = {{.begin = 0, .end = dim.size * dim.readers}};
  for (const Axis axis : all_axes) {
    if (!split.has(axis)) continue;

    const Range all{.begin = 0, .end = index_count(held)};
    Ranges part;
    if (axis == Axis::cp && dim.name != role::height) {
      append_slice(held, even_part(all, place.cp, 2 * mesh.cp), part);
      append_slice(held, even_part(all, (2 * mesh.cp) - 1 - place.cp, 2 * mesh.cp), part);
    } else if (axis == Axis::tp && !mesh.tp_shares.empty() && takes_tp_shares(dim)) {
      append_slice(held, parts_by_share(all.end, mesh.tp, mesh.tp_shares)[place.tp], part);
    } else {
      append_slice(held, even_part(all, place[axis], mesh[axis]), part);
    }
    held = std::move(part);
  }
  if (dim.tiles > 1) {
    const Range tile = even_part({.end = index_count(held)}, dim.tile, dim.tiles);
    append_slice(std::exchange(held, {}), tile, held);
  }

  for (Range& range : held) {
    range = {.begin = range.begin / dim.readers, .end = divide_up(range.end, dim.readers)};
  }
  return held;
}

// How many of the first indices of this rank's share the rank before it along tp holds too.
std::int64_t shared_indices(const Dim& dim, Axes split, const Mesh& mesh, Place place) {
  if (!split.has(Axis::tp) || dim.readers == 1 || place.tp == 0) return 0;
  const Range own = ranges_of(dim, split, mesh, place).front();
  --place.tp;
  return intersect(own, ranges_of(dim, split, mesh, place).front()).size();
}

// Appends the stretches of a share from dimension `dim` on, where the earlier ones give `offset`.
void append_stretches(const Shape& shape, const Share& share, std::size_t dim, std::int64_t offset,
                      std::vector<Stretch>& stretches) {
  std::int64_t stride = 1;
  bool rest_is_whole = true;
  for (std::size_t inner = dim + 1; inner < shape.size(); ++inner) {
    stride *= shape[inner].size;
    rest_is_whole &= index_count(share[inner]) == shape[inner].size;
  }

  for (const Range& range : share[dim]) {
    if (rest_is_whole) {
      const std::int64_t local =
          stretches.empty() ? 0 : stretches.back().local + stretches.back().global.size();
      stretches.push_back({.local = local,
                           .global = {.begin = offset + (range.begin * stride),
                                      .end = offset + (range.end * stride)}});
      continue;
    }
    for (std::int64_t index = range.begin; index < range.end; ++index) {
      append_stretches(shape, share, dim + 1, offset + (index * stride), stretches);
    }
  }
}

}  // namespace

std::int64_t index_count(const Ranges& ranges) {
  std::int64_t count = 0;
  for (const Range& range : ranges) count += range.size();
  return count;
}

std::int64_t element_count(const Share& share) {
  std::int64_t product = 1;
  for (const Ranges& ranges : share) product *= index_count(ranges);
  return product;
}

Ranges parts_by_share(std::int64_t size, int count, const std::vector<int>& shares) {
  Ranges parts;
  parts.reserve(count);
  const double total = std::reduce(shares.begin(), shares.end(), 0.0);
  double so_far = 0;
  for (int index = 0; index < count; ++index) {
    if (std::ssize(shares) != count || size < count) {
      parts.push_back(even_part({.end = size}, index, count));
      continue;
    }
    so_far += shares[index];
    const std::int64_t begin = index == 0 ? 0 : parts.back().end;
    const std::int64_t end = std::llround(static_cast<double>(size) * so_far / total);
    parts.push_back({.begin = begin, .end = std::clamp(end, begin + 1, size - count + index + 1)});
  }
  return parts;
}

bool takes_tp_shares(const Dim& dim) {
  return !is_length(dim.name) && dim.name != role::vocab_part;
}

std::int64_t least_tensor_part(std::int64_t size, const Mesh& mesh) {
  return std::ranges::min(parts_by_share(size, mesh.tp, mesh.tp_shares), {}, &Range::size).size();
}

Share share_of(const Shape& shape, const Layout& layout, const Mesh& mesh, Place place) {
  place.cp = (place.cp + mesh.cp - layout.rotation) % mesh.cp;
  Share share;
  share.reserve(shape.size());
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    share.push_back(ranges_of(shape[dim], layout.split[dim], mesh, place));
  }
  return share;
}

std::vector<Share> buffer_shares(const Shape& shape, const Layout& layout, const Mesh& mesh,
                                 const Place& place) {
  std::vector<Share> shares;
  for (const Place& member : places_along(mesh, place, layout.stacked)) {
    shares.push_back(share_of(shape, layout, mesh, member));
  }
  return shares;
}

Range held_elements(const Share& share, const Layout& layout, const Mesh& mesh,
                    const Place& place) {
  const std::int64_t all = element_count(share);
  const int member = place.dp % layout.flat;
  if (mesh.zero_shares.empty()) return even_part({.end = all}, member, layout.flat);
  return parts_by_share(all, layout.flat, mesh.zero_shares)[member];
}

Bytes buffer_bytes(const Type& type, const Layout& layout, const Mesh& mesh, const Place& place) {
  std::int64_t count = 0;
  for (const Share& share : buffer_shares(type.shape, layout, mesh, place)) {
    count += held_elements(share, layout, mesh, place).size();
  }
  return count * size_of(type.dtype);
}

bool shares_overlap(const Shape& shape, const Layout& layout, const Mesh& mesh) {
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    for (int tp = 1; tp < mesh.tp; ++tp) {
      if (shared_indices(shape[dim], layout.split[dim], mesh, {.tp = tp}) > 0) return true;
    }
  }
  return false;
}

Range owned_elements(const Shape& shape, const Layout& layout, const Mesh& mesh, const Place& place,
                     const std::vector<int>& holders) {
  const Share share = share_of(shape, layout, mesh, place);
  Range owned = held_elements(share, layout, mesh, place);

  // An index that neighbours share belongs to the first of them.
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const std::int64_t shared = shared_indices(shape[dim], layout.split[dim], mesh, place);
    if (shared == 0) continue;
    if (dim > 0) fail("'{}' must be the first dimension of a parameter", shape[dim].name);
    const std::int64_t all = element_count(share);
    owned = intersect(owned, {.begin = shared * (all / index_count(share[0])), .end = all});
  }

  std::int64_t replica = std::ranges::find(holders, place.pp) - holders.begin();
  std::int64_t replicas = std::ssize(holders);
  for (const Axis axis : {Axis::dp, Axis::cp, Axis::tp}) {
    if (layout.splitting().has(axis)) continue;
    const int group = axis == Axis::dp ? layout.flat : 1;
    replica = (replica * (mesh[axis] / group)) + (place[axis] / group);
    replicas *= mesh[axis] / group;
  }
  return even_part(owned, replica, replicas);
}

std::vector<Stretch> stretches_of(const Shape& shape, const Share& share, Range elements) {
  std::vector<Stretch> all;
  append_stretches(shape, share, 0, 0, all);

  std::vector<Stretch> stretches;
  for (const auto& [local, global] : all) {
    const Range part = intersect(elements, {.begin = local, .end = local + global.size()});
    if (part.empty()) continue;
    const std::int64_t begin = global.begin + part.begin - local;
    stretches.push_back(
        {.local = part.begin, .global = {.begin = begin, .end = begin + part.size()}});
  }
  return stretches;
}

}  // namespace plait
