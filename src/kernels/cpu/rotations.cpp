#include "kernels/cpu/rotations.h"

#include <algorithm>
#include <cmath>

namespace plait::cpu {

Matrix Rotations::of(const Team& team, std::span<const std::int64_t> positions,
                     const std::vector<double>& frequencies) {
  const std::int64_t half = std::ssize(frequencies);
  table_.resize(positions.size() * 2 * half);
  const Matrix table{table_.data(), std::ssize(positions), 2 * half};
  if (frequencies == frequencies_ && std::ranges::equal(positions, positions_)) return table;

  team.for_each(table.rows, table.columns, [&](std::int64_t token) {
    float* row = table[token].floats();
    for (std::int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(positions[token]) * static_cast<float>(frequencies[i]);
      row[i] = std::cos(angle);
      row[half + i] = std::sin(angle);
    }
  });
  positions_.assign(positions.begin(), positions.end());
  frequencies_ = frequencies;
  return table;
}

}  // namespace plait::cpu
