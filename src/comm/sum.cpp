#include "comm/sum.h"

#include <algorithm>
#include <array>
#include <functional>

namespace plait {
namespace {

// The terms of two ranks in fp32 need no detour. All three arrays then stream at once, which saves
// nearly a third of the time.
void add_floats(Buffer first, Buffer second, Buffer total) {
  const auto floats = [](Buffer buffer) { return reinterpret_cast<float*>(buffer.data); };
  std::transform(floats(first), floats(first) + total.count, floats(second), floats(total),
                 std::plus());
}

// Blocks stay in the L1 cache, so each term crosses the memory bus once. This runs beside the
// rank's kernels, and must not wake their thread pool.
void sum_on_host(std::span<const Buffer> terms, Buffer total) {
  const auto is_wide = [](Buffer buffer) { return buffer.dtype == DType::fp32; };
  if (terms.size() == 2 && is_wide(total) && std::ranges::all_of(terms, is_wide)) {
    return add_floats(terms[0], terms[1], total);
  }

  constexpr std::int64_t block = 512;
  std::array<float, block> sums{};
  std::array<float, block> widened{};

  for (std::int64_t first = 0; first < total.count; first += block) {
    const auto count = static_cast<std::size_t>(std::min(block, total.count - first));
    const auto block_of = [&](Buffer buffer) {
      return buffer.data + (first * size_of(buffer.dtype));
    };

    widen(block_of(terms.front()), terms.front().dtype, {sums.data(), count});
    for (const Buffer& term : terms.subspan(1)) {
      const float* values = widened.data();
      if (term.dtype == DType::fp32) {
        values = reinterpret_cast<const float*>(block_of(term));
      } else {
        widen(block_of(term), term.dtype, {widened.data(), count});
      }
      for (std::size_t i = 0; i < count; ++i) sums[i] += values[i];
    }
    narrow({sums.data(), count}, total.dtype, block_of(total));
  }
}

void convert(Device& stream, Buffer from, Buffer to, bool accumulate) {
  const Attributes none;
  const std::vector<Extent> dims = {
      {.size = to.count, .whole = to.count, .ranges = {{.begin = 0, .end = to.count}}}};
  stream.run(
      "copy",
      {.attributes = none,
       .inputs = {{.data = from.data, .dtype = from.dtype, .dims = dims}},
       .outputs = {{.data = to.data, .dtype = to.dtype, .dims = dims, .accumulate = accumulate}}});
}

}  // namespace

std::byte* Scratch::take(Bytes bytes) {
  if (bytes > bytes_) {
    stream_.synchronize();
    memory_ = stream_.allocate(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

void sum_terms(Device& stream, std::span<const Buffer> terms, Buffer total, Scratch& scratch) {
  if (total.count == 0) return;
  if (stream.kind() == DeviceKind::cpu) {
    sum_on_host(terms, total);
    return;
  }

  const Buffer sums = {.data = scratch.take(total.count * size_of(DType::fp32)),
                       .count = total.count};
  for (std::size_t i = 0; i < terms.size(); ++i) convert(stream, terms[i], sums, i > 0);
  convert(stream, sums, total, false);
}

void copy_buffer(Device& stream, Buffer from, Buffer to) {
  const Bytes bytes = from.bytes();
  if (bytes == 0 || from.data == to.data) return;
  stream.copy(
      {.to = to.data, .to_pitch = bytes, .from = from.data, .from_pitch = bytes, .width = bytes});
}

}  // namespace plait
