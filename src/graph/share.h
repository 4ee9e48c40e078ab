// Which elements of a value a rank holds. This is the one place where a layout meets a mesh.
#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "graph/layout.h"
#include "graph/shape.h"

namespace plait {

// For each dimension, the indices held. A buffer has their product, in row-major order.
using Share = std::vector<Ranges>;

std::int64_t index_count(const Ranges& ranges);
std::int64_t element_count(const Share& share);

// `size` indices in consecutive parts, in proportion to `shares`, or else `count` equal ones. While
// there are enough indices, no part is empty.
Ranges parts_by_share(std::int64_t size, int count, const std::vector<int>& shares);

// Whether the mesh's `tp_shares` apply to a dimension. Lengths are always split equally.
bool takes_tp_shares(const Dim& dim);

// The fewest indices that a rank along tp gets of a dimension of this size.
std::int64_t least_tensor_part(std::int64_t size, const Mesh& mesh);

// Sizes need not divide: equal shares differ by at most one index. Along cp a rank gets an early
// and a late stretch of the sequence, which evens out the work of causal attention, but of an
// image it gets one band.
Share share_of(const Shape& shape, const Layout& layout, const Mesh& mesh, Place place);

// The shares in a rank's buffer: its own, or every rank's along the axis of a stacked layout.
std::vector<Share> buffer_shares(const Shape& shape, const Layout& layout, const Mesh& mesh,
                                 const Place& place);

// The elements of a share that are in the rank's buffer: all, unless the layout is flat.
Range held_elements(const Share& share, const Layout& layout, const Mesh& mesh, const Place& place);

Bytes buffer_bytes(const Type& type, const Layout& layout, const Mesh& mesh, const Place& place);

// Whether two ranks along tp hold the same index of a split dimension, as with KV heads.
bool shares_overlap(const Shape& shape, const Layout& layout, const Mesh& mesh);

// The elements of a rank's share for which it answers, when each must count exactly once. Replicas
// own equal parts. `holders` are the pipeline ranks that have the value.
Range owned_elements(const Shape& shape, const Layout& layout, const Mesh& mesh, const Place& place,
                     const std::vector<int>& holders);

// Elements that are consecutive both in a share and in the whole value.
struct Stretch {
  std::int64_t local = 0;
  Range global;
};

// The stretches that make up `elements` of a share, in order.
std::vector<Stretch> stretches_of(const Shape& shape, const Share& share, Range elements);

}  // namespace plait
