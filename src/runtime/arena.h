// One rank's buffers, and the views of them that kernels and transports get.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/batch.h"
#include "compile/memory.h"
#include "graph/share.h"
#include "kernels/device.h"

namespace plait {

// A micro-batch may state its rows or a length as the one value of an array with this name, for a
// program that depends on that size and reads no input that has it.
inline std::string size_entry(std::string_view dim) { return std::string("size of ").append(dim); }

// All ones is NaN in every floating-point type.
constexpr std::byte not_a_number{0xFF};

// What one step is given.
struct Feed {
  std::span<const MicroBatch> micro_batches;
  std::map<std::string, float> scalars;
};

// A value in its buffer, with the sizes of the micro-batch at hand.
struct View {
  std::byte* data = nullptr;
  Type type;
  const Layout& layout;

  bool accumulate = false;          // it is a sum that has terms already
  const std::byte* host = nullptr;  // it is an input, and this is its copy on the host
};

// As large as a plan's `total` and its `annex`.
struct Blocks {
  std::byte* main = nullptr;
  std::byte* annex = nullptr;
};

class Arena {
 public:
  // With `poison`, a released buffer is filled with NaN.
  Arena(const Program& program, const Place& place, MemoryPlan plan, Blocks blocks, Device& device,
        bool poison);

  [[nodiscard]] const Place& place() const { return place_; }
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] bool holds(ValueId state) const;

  // The elements of a value's share that this rank has, if it lasts a step or longer.
  [[nodiscard]] Range held(ValueId value) const;

  // A buffer's place in the offload store.
  [[nodiscard]] Bytes home(BufferId buffer) const { return plan_.homes.at(buffer).offset; }

  // Fails if a micro-batch is larger than the program was compiled for.
  void begin_step(Feed feed);

  // An input is uploaded on its first read, and a sum with no terms reads as zero.
  View read(ValueId value, int micro_batch);
  View write(ValueId value, int micro_batch);
  void release(BufferId buffer);

  // Waits for the device.
  float download_scalar(ValueId value);

  // Neither a read nor a write: only where the value goes, and its sizes.
  [[nodiscard]] View peek(ValueId value, int micro_batch) const;

  [[nodiscard]] Share share(const View& view) const;
  [[nodiscard]] Bytes bytes(const View& view) const;

 private:
  using Sizes = std::map<std::string, std::int64_t>;

  [[nodiscard]] MemoryPlan::Slot slot_of(BufferId buffer) const;
  [[nodiscard]] std::byte* address_at(Bytes offset) const;
  [[nodiscard]] Sizes sizes_of(const MicroBatch& micro_batch) const;
  [[nodiscard]] std::vector<std::byte> host_share(const std::string& input, const View& view,
                                                  int micro_batch) const;

  const Program& program_;
  Place place_;
  Device& device_;
  bool poison_;
  MemoryPlan plan_;
  Blocks blocks_;

  Feed feed_;
  std::vector<Sizes> sizes_;                    // for each micro-batch
  std::map<BufferId, std::size_t> past_stays_;  // of offloaded buffers
  std::set<BufferId> begun_sums_;
  std::map<BufferId, std::vector<std::byte>> uploaded_;
};

}  // namespace plait
