#include "runtime/decoding.h"

#include "base/error.h"

namespace plait {
namespace {

std::int64_t entry(const Tensor& input, std::int64_t row) {
  return reinterpret_cast<const std::int64_t*>(input.host)[row];
}

}  // namespace

void remember(const Call& call, Device& device) {
  const Tensor& fresh = call.inputs[0];
  const Tensor& cache = call.outputs[0];
  const std::int64_t start = entry(call.inputs[1], 0);
  if (start + fresh.size(1) > cache.size(1)) {
    fail("remember: position {} is beyond a cache of {}", start + fresh.size(1), cache.size(1));
  }

  const Bytes token = fresh.count(2, 4) * size_of(fresh.dtype);
  device.copy({.to = cache.data + (start * token),
               .to_pitch = cache.size(1) * token,
               .from = fresh.data,
               .from_pitch = fresh.size(1) * token,
               .width = fresh.size(1) * token,
               .rows = fresh.size(0)});
}

void pick(const Call& call, Device& device) {
  const Tensor& x = call.inputs[0];
  const Bytes token = x.size(2) * size_of(x.dtype);
  for (std::int64_t row = 0; row < x.size(0); ++row) {
    const std::int64_t place = entry(call.inputs[1], row);
    if (place < 0 || place >= x.size(1)) fail("pick: a row has no position {}", place);
    device.copy({.to = call.outputs[0].data + (row * token),
                 .from = x.data + (((row * x.size(1)) + place) * token),
                 .width = token});
  }
}

void place_queries(Call& call) {
  Extent& queries = call.inputs[0].dims[1];
  const std::int64_t start = entry(call.inputs[4], 0);
  queries.whole = call.inputs[1].size(1);
  queries.ranges = {{.begin = start, .end = start + queries.size}};
}

}  // namespace plait
