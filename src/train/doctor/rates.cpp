#include "train/doctor/rates.h"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "runtime/offload_lane.h"

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Bytes mebibyte = Bytes{1} << 20;

// The median of some runs after a first, which warms up. Ranks that work together must give a
// number of `runs`; others go on for a twentieth of a second.
double seconds_of(Device& device, const std::function<void()>& work, int runs = 0) {
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(50);
  std::vector<double> times;
  while (runs > 0 ? std::ssize(times) <= runs : times.size() < 3 || Clock::now() < end) {
    const Clock::time_point began = Clock::now();
    work();
    device.synchronize();
    times.push_back(std::chrono::duration<double>(Clock::now() - began).count());
  }
  std::sort(times.begin() + 1, times.end());
  return times[times.size() / 2];
}

// Ordinary small numbers in every floating-point type.
Memory filled(Device& device, Bytes bytes) {
  Memory memory = device.allocate(bytes);
  device.fill(memory.get(), bytes, std::byte{0x2C});
  return memory;
}

Tensor matrix_at(const Memory& memory, DType dtype, std::int64_t rows, std::int64_t columns) {
  const auto all = [](std::int64_t size) { return Extent{size, size, {{0, size}}}; };
  return {.data = memory.get(), .dtype = dtype, .dims = {all(rows), all(columns)}};
}

bool is_gpu(const Device& device) { return device.kind() == DeviceKind::cuda; }

}  // namespace

double measure_matmul(Device& device, DType dtype) {
  const std::int64_t side = is_gpu(device) ? 8192 : 768;
  const Memory factor = filled(device, side * side * size_of(dtype));
  const Memory product = filled(device, side * side * size_of(dtype));
  const Tensor square = matrix_at(factor, dtype, side, side);

  const Attributes attributes{{"depth", std::int64_t{1}}};
  const Call call{attributes, {square, square}, {matrix_at(product, dtype, side, side)}};
  return 2.0 * static_cast<double>(side * side * side) /
         seconds_of(device, [&] { device.run("matmul", call); });
}

double measure_memory(Device& device) {
  const Bytes bytes = (is_gpu(device) ? 256 : 32) * mebibyte;
  const Memory sums = filled(device, bytes);
  const Memory terms = filled(device, bytes);
  const std::int64_t rows = bytes / 4096;
  const Tensor sum = matrix_at(sums, DType::fp32, rows, 1024);

  const Attributes none;
  const Call call{none, {sum, matrix_at(terms, DType::fp32, rows, 1024)}, {sum}};
  return 3.0 * static_cast<double>(bytes) / seconds_of(device, [&] { device.run("add", call); });
}

double measure_core_share() {
  const auto own_seconds = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
  };
  constexpr std::chrono::duration<double> span = std::chrono::milliseconds(40);
  const double before = own_seconds();
  const Clock::time_point began = Clock::now();
  while (Clock::now() - began < span) {
  }
  return (own_seconds() - before) / std::chrono::duration<double>(Clock::now() - began).count();
}

double measure_host_link(Device& device) {
  constexpr Bytes bytes = 64 * mebibyte;
  const Memory from = device.allocate_pinned(bytes);
  const Memory to = device.allocate(bytes);
  return bytes / seconds_of(device, [&] {
           device.copy({.to = to.get(), .from = from.get(), .width = bytes});
         });
}

Link measure_link(Device& device, Transport& transport, const std::vector<int>& ranks,
                  LinkKind kind) {
  const Bytes bytes = (is_gpu(device) ? 128 : 16) * mebibyte;
  const Memory memory = filled(device, bytes);
  const std::unique_ptr<Communicator> group = transport.group(ranks);
  const auto sum_of = [&](std::int64_t count, int runs) {
    return seconds_of(device, [&] { group->all_reduce({{memory.get(), count}})(); }, runs);
  };

  const auto size = static_cast<double>(ranks.size());
  const double hops = 2 * (size - 1);
  const double large = sum_of(bytes / size_of(DType::fp32), 3);
  const double small = sum_of(std::ssize(ranks), 5);
  return {.kind = kind,
          .rate = hops * static_cast<double>(bytes) / size / std::max(large - small, large / 2),
          .latency = small / hops};
}

double measure_disk(const Path& folder) {
  constexpr Bytes bytes = 64 * mebibyte;
  const std::unique_ptr<Device> host = open_device({});
  const Memory memory = filled(*host, bytes);
  OffloadLane lane(open_disk_store(folder, bytes), *host, 1, false);
  const auto round_trip = [&] {
    lane.stash(0, memory.get(), bytes)();
    lane.fetch(0, memory.get(), bytes)();
  };
  return 2 * bytes / seconds_of(*host, round_trip, 2);
}

}  // namespace plait
