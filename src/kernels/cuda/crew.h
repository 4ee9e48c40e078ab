// How the threads of a crew share a row. All of them call a body, with the same row.
//
// A crew has `member()` and `size()`, and a type `At` of spots. Its `sum` and `max` combine a
// number from each member, and return the result to all.
#pragma once

#include <cstdint>

#include "kernels/cuda/packs.h"

namespace plait::fused {

// Gives one member its spots in a row, after the first `skipped`. They are the same on every call.
template <typename Crew, typename Work>
PLAIT_ANYWHERE void for_spots(const Crew& crew, std::int64_t width, Work work, int skipped = 0) {
  using At = Crew::At;
  const auto packs = static_cast<int>(width / At::size);
  for (int pack = crew.member() + (skipped * crew.size()); pack < packs; pack += crew.size()) {
    work(At{std::int64_t{pack} * At::size});
  }
}

// What `read` makes of each of a member's spots, for several passes over them. The first stays in
// registers, and in all but the widest rows there is no other.
template <typename Crew, typename Read>
class HeldRow {
 public:
  using At = Crew::At;

  PLAIT_ANYWHERE HeldRow(const Crew& crew, std::int64_t width, Read read)
      : crew_(crew), width_(width), read_(read), own_{std::int64_t{crew.member()} * At::size} {
    if (own_.index < width) first_ = read(own_);
  }

  template <typename Work>
  PLAIT_ANYWHERE void each(Work work) const {
    if (own_.index < width_) work(own_, first_);
    for_spots(crew_, width_, [&](At at) { work(at, read_(at)); }, /*skipped=*/1);
  }

  // Of `term(held, i)`, over the whole row.
  template <typename Term>
  [[nodiscard]] PLAIT_ANYWHERE float sum(Term term) const {
    float own = 0;
    each(
        [&](At /*at*/, const Held& held) { own += At::sum([&](int i) { return term(held, i); }); });
    return crew_.sum(own);
  }

  template <typename Term>
  [[nodiscard]] PLAIT_ANYWHERE float mean(Term term) const {
    return sum(term) / static_cast<float>(width_);
  }

 private:
  using Held = std::invoke_result_t<Read, At>;

  const Crew& crew_;
  std::int64_t width_;
  Read read_;
  At own_;
  Held first_{};
};

}  // namespace plait::fused
