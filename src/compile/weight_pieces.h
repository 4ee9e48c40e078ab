// How the ranks that hold the same trained weights divide them, for work on them between steps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "compile/program.h"

namespace plait {

// Consecutive elements of a value's share. Only KV heads that neighbours along tp both hold are in
// the `own` parts of two ranks.
struct WeightPiece {
  static constexpr std::int64_t longest = 1 << 18;

  ValueId value = 0;
  int parameter = 0;
  Range held;
  Range own;               // this rank's part of those, perhaps none
  std::int64_t place = 0;  // of `own` in an array of all the rank's parts; on a page boundary
};

// In an order on which all ranks agree.
std::vector<WeightPiece> pieces_of(const Program& program, const Place& place);

// The length of that array.
std::int64_t array_length(std::span<const WeightPiece> pieces);

// The ranks that hold the same elements as `own`, in ascending order. `holders` are the pipeline
// ranks that have the value.
std::vector<int> sharers_of(const Layout& layout, const Mesh& mesh, const Place& own,
                            const std::vector<int>& holders);

// One sharer's part. It is whole pages, since an offloaded value is read from page boundaries.
Range part_of(Range held, std::int64_t sharer, std::int64_t sharers);

}  // namespace plait
