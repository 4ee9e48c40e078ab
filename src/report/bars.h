// Fits a lane's spans to whole pixels, so that a million of them draw as a few hundred bars.
#pragma once

#include <vector>

#include "report/lanes.h"

namespace plait::report {

struct Bar {
  Span span;  // from the beginning of the first span in the bar to the end of the last
  int left = 0;
  int width = 0;
};

// Neighbours of one task merge. Kinds of work that share pixels take turns at them, so each keeps
// its share of the lane however short its spans are. Transfers overlap the other bars.
std::vector<Bar> bars_of(const Lane& lane, double seconds, int pixels);

}  // namespace plait::report
