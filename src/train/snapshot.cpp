#include "train/snapshot.h"

#include <algorithm>
#include <fstream>

#include "train/placement.h"

namespace plait {
namespace {

constexpr Bytes block_bytes = Bytes{64} << 20;

Bytes available_host_memory() {
  Bytes available = 0;
  std::ifstream facts("/proc/meminfo");
  for (std::string word; facts >> word;) {
    if (word == "MemAvailable:" && facts >> available) available *= 1024;
  }

  Bytes limit = 0;
  Bytes used = 0;
  const bool is_limited = std::ifstream("/sys/fs/cgroup/memory.max") >> limit &&
                          std::ifstream("/sys/fs/cgroup/memory.current") >> used;
  return is_limited ? std::min(available, limit - used) : available;
}

}  // namespace

Bytes room_for_snapshot(const Job& job) {
  if (job.device == DeviceKind::cpu || job.blocking_saves) return 0;
  return available_host_memory() / 2 / ranks_on_host(job);
}

void Snapshot::clear() {
  slices_.clear();
  for (std::vector<float>& block : blocks_) block.clear();
  block_ = 0;
}

bool Snapshot::keep(const Slice& slice) {
  if (slice.lasts) {
    slices_.push_back(slice);
    return true;
  }

  const std::size_t count = slice.values.size();
  while (block_ < blocks_.size() && blocks_[block_].size() + count > blocks_[block_].capacity())
    ++block_;
  if (block_ == blocks_.size()) {
    const auto needed = static_cast<Bytes>(slice.values.size_bytes());
    if (needed > room_) return false;
    const Bytes size = std::clamp(block_bytes, needed, room_);
    blocks_.emplace_back().reserve(size / sizeof(float));
    room_ -= size;
  }

  std::vector<float>& block = blocks_[block_];
  block.insert(block.end(), slice.values.begin(), slice.values.end());
  slices_.emplace_back(slice).values = std::span(block).last(count);
  return true;
}

bool Snapshot::borrows() const { return std::ranges::any_of(slices_, &Slice::lasts); }

}  // namespace plait
