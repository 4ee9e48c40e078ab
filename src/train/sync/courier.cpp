#include "train/sync/courier.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compile/parcels.h"

namespace plait {
namespace {

// Legs are whole multiples of this many elements, so that they are aligned, and pairs of codes can
// pass for 16-bit elements.
constexpr std::int64_t grain = 64;

std::vector<int> peers_of(const Transport& world, int islands) {
  const int island_ranks = world.size() / islands;
  std::vector<int> ranks(islands);
  for (int island = 0; island < islands; ++island)
    ranks[island] = (island * island_ranks) + (world.rank() % island_ranks);
  return ranks;
}

}  // namespace

void round_off(Compression compression, float unit, std::span<float> values) {
  if (compression == Compression::bf16) {
    std::vector<std::byte> narrowed(values.size() * size_of(DType::bf16));
    narrow(values, DType::bf16, narrowed.data());
    widen(narrowed.data(), DType::bf16, values);
  }
  if (compression != Compression::int8) return;

  // A unit of 0 or infinity leaves no code, and multiplying by it again tells the rest.
  for (float& value : values) {
    const float code = std::rint(value / unit);
    value = std::isnan(code) ? 0 : std::clamp(code, -largest_code, largest_code);
  }
}

Courier::Courier(const Sync& sync, std::int64_t capacity, Device& device, Transport& world)
    : sync_(sync),
      capacity_(round_up(std::max(capacity, grain), grain)),
      island_(world.rank() / (world.size() / sync.islands)),
      device_(device),
      wire_(device.allocate(capacity_ * sync.buffer_size())),
      exact_(device.allocate(Parcel::usual_size * size_of(DType::fp32))),
      peers_(world.group(peers_of(world, sync.islands))) {
  device.fill(wire_.get(), capacity_ * sync.buffer_size(), std::byte{0});
}

// fp16 holds the sum of up to 16 codes exactly, and that of more to three digits.
DType Courier::wire_type() const {
  if (sync_.compression == Compression::none) return DType::fp32;
  return sync_.compression == Compression::bf16 ? DType::bf16 : DType::fp16;
}

std::byte* Courier::address(int island, std::int64_t at) const {
  return wire_.get() + (sync_.trades_codes() ? island * capacity_ : 0) + (at * sync_.wire_size());
}

void Courier::put(std::int64_t at, std::span<const float> values) {
  if (values.empty()) return;
  encoded_.resize(values.size() * sync_.wire_size());
  if (sync_.trades_codes()) {
    std::ranges::transform(values, encoded_.begin(), [](float code) {
      return static_cast<std::byte>(static_cast<std::int8_t>(code));
    });
  } else {
    narrow(values, wire_type(), encoded_.data());
  }
  device_.upload(address(island_, at), encoded_.data(), std::ssize(encoded_));
}

void Courier::get(std::int64_t at, std::span<float> sums) {
  if (sums.empty()) return;
  encoded_.resize(sums.size() * sync_.wire_size());
  if (!sync_.trades_codes()) {
    device_.download(encoded_.data(), address(island_, at), std::ssize(encoded_));
    widen(encoded_.data(), wire_type(), sums);
    return;
  }

  std::ranges::fill(sums, 0);
  for (int island = 0; island < sync_.islands; ++island) {
    device_.download(encoded_.data(), address(island, at), std::ssize(encoded_));
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i] += static_cast<float>(static_cast<std::int8_t>(encoded_[i]));
  }
}

void Courier::start(std::int64_t count, std::int64_t leg, std::int64_t legs) {
  const Range grains = even_part({.end = divide_up(count, grain)}, leg, legs);
  if (grains.empty()) return;
  const auto part_from = [&](int island) {
    return Buffer{.data = address(island, grains.begin * grain),
                  .count = grains.size() * grain * sync_.wire_size() / size_of(wire_type()),
                  .dtype = wire_type()};
  };

  if (!sync_.trades_codes()) {
    in_flight_.push_back(peers_->all_reduce({part_from(island_)}));
    return;
  }
  for (int distance = 1; distance < sync_.islands; ++distance) {
    const int to = (island_ + distance) % sync_.islands;
    const int from = (island_ + sync_.islands - distance) % sync_.islands;
    in_flight_.push_back(peers_->exchange(part_from(island_), to, part_from(from), from));
  }
}

void Courier::wait() {
  for (const Wait& wait : std::exchange(in_flight_, {})) wait();
  device_.synchronize();
}

void Courier::sum_exactly(std::span<float> values) {
  if (values.empty()) return;
  const Buffer buffer = {.data = exact_.get(), .count = std::ssize(values)};
  std::byte* const host = std::as_writable_bytes(values).data();
  device_.upload(buffer.data, host, buffer.bytes());
  peers_->all_reduce({buffer})();
  device_.download(host, buffer.data, buffer.bytes());
}

}  // namespace plait
