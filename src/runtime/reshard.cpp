#include "runtime/reshard.h"

#include <algorithm>

namespace plait {
namespace {

// Seen as [outer, dim, inner], the common indices of two shares are a few strided copies.
void copy_common(const std::byte* from, const Share& source, std::byte* to, const Share& target,
                 Bytes element, Device& device) {
  if (source == target) {
    device.copy({.to = to, .from = from, .width = element_count(source) * element});
    return;
  }
  const auto [held, wanted] = std::ranges::mismatch(source, target);
  const std::int64_t outer = element_count(Share(source.begin(), held));
  const Bytes inner = element_count(Share(held + 1, source.end())) * element;

  for (const Range& have : *held) {
    std::byte* next = to;
    for (const Range& want : *wanted) {
      if (const Range common = intersect(have, want); !common.empty()) {
        device.copy({.to = next + ((common.begin - want.begin) * inner),
                     .to_pitch = index_count(*wanted) * inner,
                     .from = from + ((common.begin - have.begin) * inner),
                     .from_pitch = index_count(*held) * inner,
                     .width = common.size() * inner,
                     .rows = outer});
      }
      next += want.size() * inner;
    }
    from += have.size() * inner;
  }
}

}  // namespace

void reshard(const View& from, const View& to, const Mesh& mesh, const Place& place,
             Device& device) {
  const Bytes bytes = buffer_bytes(to.type, to.layout, mesh, place);
  if (bytes == 0) return;

  const Axes newly_partial = to.layout.partial - from.layout.partial;
  if (!newly_partial.empty()) device.fill(to.data, bytes, std::byte{0});
  const Axes from_first_replica = newly_partial - from.layout.splitting();
  if (places_along(mesh, place, from_first_replica).front() != place) return;

  const Bytes element = size_of(from.type.dtype);
  const std::byte* source_data = from.data;
  for (const Share& source : buffer_shares(from.type.shape, from.layout, mesh, place)) {
    std::byte* target_data = to.data;
    for (const Share& target : buffer_shares(to.type.shape, to.layout, mesh, place)) {
      copy_common(source_data, source, target_data, target, element, device);
      target_data += element_count(target) * element;
    }
    source_data += element_count(source) * element;
  }
}

}  // namespace plait
