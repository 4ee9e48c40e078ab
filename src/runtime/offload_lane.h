// Moves buffers between a device and their homes, and updates state at its home. All of it runs in
// order on one thread, in chunks through pinned memory, so that both ends are busy at once.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/device.h"
#include "runtime/offload_store.h"
#include "runtime/worker.h"

namespace plait {

struct OffloadTimes {
  std::chrono::duration<double> busy{};    // of the lane
  std::chrono::duration<double> waited{};  // for it, by the rank
};

// An operand of an update: at a home, or else on the device.
struct HostOperand {
  DType dtype = DType::fp32;
  std::optional<Bytes> home;
  std::byte* data = nullptr;
};

// An optimizer's node. Its operands are the gradient and then the state, of `count` elements each.
struct HostUpdate {
  const Node& node;
  std::int64_t count = 0;
  std::vector<HostOperand> operands;
  std::vector<float> scalars;  // its inputs after the gradient
};

class OffloadLane {
 public:
  // `threads` run the optimizer. If `lazy`, a move begins only when it is waited for.
  OffloadLane(std::unique_ptr<OffloadStore> store, Device& device, int threads, bool lazy);

  // Both follow the work already queued on the device. The other end may be in host memory too.
  Wait fetch(Bytes home, std::byte* to, Bytes bytes);
  Wait stash(Bytes home, const std::byte* from, Bytes bytes);

  // Returns when it is done.
  void update(const HostUpdate& update);

  // Since the last call.
  OffloadTimes take_times();

 private:
  // A part of the staging memory. It has a stream of its own, so that it waits for no other's copy.
  struct Slot {
    std::byte* data = nullptr;
    std::unique_ptr<Device> stream;

    [[nodiscard]] Wait copy(std::byte* to, const std::byte* from, Bytes bytes) const;
  };

  using Waits = std::vector<Wait>;
  using Stage = std::function<Waits(Range part, const Slot& slot)>;

  Wait enqueue(std::function<void()> task);
  void relay(std::int64_t count, std::int64_t step, const Stage& fill, const Stage& drain);
  void run_update(const HostUpdate& update);

  Device& device_;
  std::unique_ptr<Device> host_;
  Memory staging_;
  std::vector<Slot> slots_;
  std::unique_ptr<OffloadStore> store_;  // after the staging memory, into which it reads

  std::atomic<double> busy_seconds_ = 0;
  std::chrono::duration<double> waited_{};
  Worker worker_;  // last, so that it stops first
};

}  // namespace plait
