#include "kernels/cpu/stack.h"

#include <cstring>

namespace plait::cpu {
namespace {

// Calls `visit(in_whole, in_part, bytes)` for each stretch that is contiguous in both.
template <typename Visit>
void for_stretches(const Team& team, const Tensor& whole, const std::vector<Tensor>& parts,
                   std::size_t dim, Visit visit) {
  const std::int64_t length = whole.count(dim + 1, whole.dims.size());
  const Bytes bytes = length * size_of(whole.dtype);
  const std::int64_t count = whole.size(dim);

  team.for_each(whole.count(0, dim + 1), length, [&](std::int64_t stretch) {
    visit(whole.data + (stretch * bytes), parts[stretch % count].data + (stretch / count * bytes),
          bytes);
  });
}

}  // namespace

void stack(Context& context, const Call& call) {
  for_stretches(
      context.team, call.outputs[0], call.inputs, call.attributes.integer("dim"),
      [](std::byte* whole, std::byte* part, Bytes bytes) { std::memcpy(whole, part, bytes); });
}

void unstack(Context& context, const Call& call) {
  for_stretches(
      context.team, call.inputs[0], call.outputs, call.attributes.integer("dim"),
      [](std::byte* whole, std::byte* part, Bytes bytes) { std::memcpy(part, whole, bytes); });
}

}  // namespace plait::cpu
