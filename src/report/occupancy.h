// What a rank's planned block holds at each moment of a forecast step.
#pragma once

#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "compile/contents.h"
#include "compile/program.h"
#include "plan/simulate.h"

namespace plait::report {

struct Occupancy {
  std::array<Bytes, 4> bytes{};  // by Content

  Bytes& operator[](Content content) { return bytes.at(static_cast<std::size_t>(content)); }
  Bytes operator[](Content content) const { return bytes.at(static_cast<std::size_t>(content)); }
  [[nodiscard]] Bytes total() const { return std::reduce(bytes.begin(), bytes.end()); }
};

// Cuts `seconds` into equal slices, and gives the fullest moment of each, so that no peak is lost.
// `forecast` is that of the pipeline rank `stage`.
std::vector<Occupancy> occupancy_over_step(const Program& program, int stage,
                                           std::span<const ForecastSpan> forecast, double seconds,
                                           int slices);

}  // namespace plait::report
