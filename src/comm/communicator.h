// How ranks talk. There are no tags: the members of a group start the same transfers in the same
// order, and a send may block until it is received.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace plait {

// Consecutive elements in the memory of the rank's device. There may be none.
struct Buffer {
  std::byte* data = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::fp32;

  [[nodiscard]] Bytes bytes() const { return count * size_of(dtype); }
};

// Waits for a transfer: work queued on the device after the call sees the result, and may reuse the
// buffers. Call it once. Throws RunError if the transfer failed.
using Wait = std::function<void()>;

constexpr int no_peer = -1;

// One group of ranks. Each call starts a transfer, after the work already queued on the device, and
// returns at once. Every member gets the same bits from a sum, and the same on every run.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  // Sums each buffer over the members, in place.
  virtual Wait all_reduce(std::vector<Buffer> buffers) = 0;

  // The same sums, but only so many members add, and the others send them everything.
  virtual Wait reduce_on_servers(std::vector<Buffer> buffers, int servers) = 0;

  // `whole` is the members' parts in order, and part i has `counts[i]` elements.
  virtual Wait all_gather(Buffer part, Buffer whole, std::vector<std::int64_t> counts) = 0;

  // Each member gets its part of the sum of `whole`, which is left as it was.
  virtual Wait reduce_scatter(Buffer whole, Buffer part, std::vector<std::int64_t> counts) = 0;

  // Sends to member `to` while receiving from member `from`. Either may be `no_peer`.
  virtual Wait exchange(Buffer outgoing, int to, Buffer incoming, int from) = 0;
};

// One rank's link to all the others.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  // Forms a group of these ranks, in ascending order. Only its members call this, and any two ranks
  // form the groups that they share in the same order.
  virtual std::unique_ptr<Communicator> group(const std::vector<int>& ranks) = 0;

  // Every rank's message, on every rank. It blocks until all have called, so it is a barrier too.
  virtual std::vector<std::string> share(const std::string& message) = 0;
};

}  // namespace plait
