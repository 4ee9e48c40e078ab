// A rank's threads. Work is cut into contiguous parts and no kernel sums across them in the order
// that they finish, so results are the same from run to run.
#pragma once

#include <cstdint>
#include <functional>

#include "base/range.h"

namespace plait::cpu {

class Team {
 public:
  explicit Team(int threads) : threads_(threads) {}

  [[nodiscard]] int size() const { return threads_; }

  // Covers [0, count) with at most one part for each thread. An item is `cost` elements of work,
  // and a small job wakes no other thread. `work` must not throw.
  void split(std::int64_t count, std::int64_t cost,
             const std::function<void(Range part, int thread)>& work) const;

  template <typename Work>
  void for_each(std::int64_t count, std::int64_t cost, Work work) const {
    split(count, cost, [&](Range part, int /*thread*/) {
      for (std::int64_t item = part.begin; item < part.end; ++item) work(item);
    });
  }

 private:
  int threads_;
};

// Cuts [0, count) into the fewest blocks of at most `limit` indices. All but the last are equally
// long, and a multiple of `step`, which must divide `limit`.
class Blocks {
 public:
  Blocks(std::int64_t count, std::int64_t limit, std::int64_t step = 64)
      : count_(count), length_(round_up(divide_up(count, divide_up(count, limit)), step)) {}

  [[nodiscard]] std::int64_t size() const { return divide_up(count_, length_); }

  Range operator[](std::int64_t block) const {
    return {.begin = block * length_, .end = std::min(count_, (block + 1) * length_)};
  }

 private:
  std::int64_t count_;
  std::int64_t length_;
};

}  // namespace plait::cpu
