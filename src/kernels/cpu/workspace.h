// Scratch memory for kernels. It is one block used as a stack, which grows to the most that any op
// has needed and then stays, so a steady step takes no page faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/dtype.h"
#include "kernels/cpu/matrix.h"

namespace plait::cpu {

struct Unmap {
  Bytes bytes;
  void operator()(std::byte* pages) const;
};

using Pages = std::unique_ptr<std::byte, Unmap>;

class Workspace {
  friend class Scratch;

  Pages block_;
  Bytes capacity_ = 0;
  Bytes used_ = 0;
  Bytes most_used_ = 0;
};

// Lends uninitialized memory, aligned to a cache line, until the end of its scope. Of nested ones,
// only the innermost may be asked, and never from within a team's work.
class Scratch {
 public:
  explicit Scratch(Workspace& workspace);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { workspace_.used_ = used_before_; }

  std::byte* bytes(Bytes count);

  template <typename T>
  T* array(std::int64_t count) {
    return reinterpret_cast<T*>(bytes(count * static_cast<Bytes>(sizeof(T))));
  }

  // Its rows are an odd number of cache lines apart, so those of a column spread over the cache.
  Matrix matrix(std::int64_t rows, std::int64_t columns, DType dtype = DType::fp32);

 private:
  Workspace& workspace_;
  Bytes used_before_;
  std::vector<Pages> overflow_;  // what does not fit the block, which cannot move while in use
};

}  // namespace plait::cpu
