// Reads and writes of one file that run in the background.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/dtype.h"

namespace plait {

struct DiskRequest {
  enum class Kind : std::uint8_t { read, write };

  Kind kind = Kind::read;
  int descriptor = -1;
  Bytes offset = 0;
  std::span<std::byte> bytes;
};

// One thread at a time uses a queue. Its destructor waits for all that is in flight.
class DiskQueue {
 public:
  // Waits, and gives what one pread or pwrite would: the bytes moved, or minus the error's number.
  using Outcome = std::function<std::int64_t()>;

  DiskQueue() = default;
  DiskQueue(const DiskQueue&) = delete;
  DiskQueue& operator=(const DiskQueue&) = delete;
  virtual ~DiskQueue() = default;

  virtual Outcome submit(const DiskRequest& request) = 0;
};

// Null if the build lacks liburing, or the kernel refuses io_uring, as many containers have it do.
std::unique_ptr<DiskQueue> open_uring_queue();

std::unique_ptr<DiskQueue> open_thread_queue();

}  // namespace plait
