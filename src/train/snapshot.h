// A rank's state as it was after one step, kept while it is written behind the next.
#pragma once

#include <functional>
#include <vector>

#include "runtime/slice.h"
#include "train/job.h"

namespace plait {

// The host memory that a rank may spend on copies of its state. A CPU rank has none to spend,
// because there its memory is the planned budget, and it hardly needs any: its slices last.
Bytes room_for_snapshot(const Job& job);

class Snapshot {
 public:
  explicit Snapshot(Bytes room) : room_(room) {}

  // Keeps the memory, so that only the first checkpoint takes page faults.
  void clear();

  // Borrows a slice that lasts, and copies any other. Returns false if there is no room for that.
  // The slice's parameter and slot must outlive the snapshot.
  [[nodiscard]] bool keep(const Slice& slice);

  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  [[nodiscard]] bool borrows() const;

 private:
  Bytes room_;
  std::vector<Slice> slices_;
  std::vector<std::vector<float>> blocks_;  // which never grow beyond their first capacity
  std::size_t block_ = 0;                   // the one that is being filled
};

}  // namespace plait
