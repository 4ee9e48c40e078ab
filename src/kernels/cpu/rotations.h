// The cosines and sines of rotary embeddings. They take longer to find than to use, and a step asks
// for the same ones in every layer, so the last are kept.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/team.h"

namespace plait::cpu {

class Rotations {
 public:
  // A row for each position, of the cosines and then the sines. It holds until the next call.
  Matrix of(const Team& team, std::span<const std::int64_t> positions,
            const std::vector<double>& frequencies);

 private:
  std::vector<std::int64_t> positions_;
  std::vector<double> frequencies_;
  std::vector<float> table_;
};

}  // namespace plait::cpu
