// Where offloaded buffers have their homes: a block of host memory, or a file. Both start as zeros.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "comm/communicator.h"
#include "io/file.h"
#include "runtime/disk_queue.h"

namespace plait {

// Offsets, sizes and addresses are multiples of `home_alignment`. One thread at a time uses a
// store.
class OffloadStore {
 public:
  OffloadStore() = default;
  OffloadStore(const OffloadStore&) = delete;
  OffloadStore& operator=(const OffloadStore&) = delete;
  virtual ~OffloadStore() = default;

  virtual Wait read(Bytes offset, std::span<std::byte> to) = 0;
  virtual Wait write(Bytes offset, std::span<std::byte> from) = 0;

  // Null unless the contents are in memory.
  [[nodiscard]] virtual std::byte* contents() const = 0;
};

std::unique_ptr<OffloadStore> open_host_store(Bytes size);

// Reserves the space at once. The file has no name, so it vanishes however the process ends, and
// nothing that happens to `folder` can harm it. It bypasses the page cache where that is allowed.
// Without a `queue` it takes io_uring, or else threads.
std::unique_ptr<OffloadStore> open_disk_store(const Path& folder, Bytes size,
                                              std::unique_ptr<DiskQueue> queue = nullptr);

}  // namespace plait
