// What all charts share: scales from numbers to pixels, their ticks, and the SVG element.
#pragma once

#include <string_view>

#include "plan/units.h"
#include "report/html.h"

namespace plait::report {

// Puts `low` at the pixel `from`, and `high`, which must be greater, at `to`.
struct Scale {
  Quantity quantity = Quantity::plain;
  double low = 0;
  double high = 1;
  double from = 0;
  double to = 1;

  double operator()(double number) const {
    return from + ((number - low) / (high - low) * (to - from));
  }
};

// Of charts that span the page. They all put a moment of the step at the same pixel.
constexpr int page_width = 1000;
constexpr int step_pixels = 800;
Scale step_scale(double seconds);

// Labels at round numbers, with grid lines that cross the plot between two pixels.
Html bottom_axis(const Scale& x, double top, double bottom);
Html left_axis(const Scale& y, double left, double right);

// A dashed line across the plot.
Html level_line(std::string_view style, const Scale& x, double pixel, std::string_view tooltip);

// `description` is for readers who cannot see it.
Html svg(int width, double height, std::string_view description, const Html& marks);

}  // namespace plait::report
