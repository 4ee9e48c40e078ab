#include "report/chart.h"

#include <cmath>
#include <string>
#include <vector>

namespace plait::report {
namespace {

struct Tick {
  double pixel = 0;
  std::string label;
};

// The least of 1, 2 and 5 times a power of ten that is at least `least`.
double round_interval(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

std::vector<Tick> ticks_of(const Scale& scale, double least_pixels) {
  const Unit unit = unit_for(scale.high, scale.quantity);
  const double most = std::abs(scale.to - scale.from) / least_pixels;
  double interval = round_interval((scale.high - scale.low) / unit.size / most) * unit.size;
  if (scale.quantity == Quantity::count && scale.high > 1) interval = std::max(interval, 1.0);

  std::vector<Tick> ticks;
  const double first = std::ceil(scale.low / interval);
  for (int index = 0; index <= most; ++index) {
    const double number = (first + index) * interval;
    if (number > scale.high + (interval / 1000)) break;
    ticks.push_back({.pixel = scale(number),
                     .label = number == 0 ? "0" : text("{:g}{}", number / unit.size, unit.suffix)});
  }
  return ticks;
}

}  // namespace

Scale step_scale(double seconds) {
  constexpr double room_for_labels = 130;
  return {.quantity = Quantity::seconds,
          .high = seconds > 0 ? seconds : 1,
          .from = room_for_labels,
          .to = room_for_labels + step_pixels};
}

Html bottom_axis(const Scale& x, double top, double bottom) {
  Html marks;
  for (const auto& [pixel, label] : ticks_of(x, 56)) {
    marks += html(R"(<path class="grid" d="M{0:.1f} {1:.1f}V{2:.1f}"/>)"
                  R"(<text x="{0:.1f}" y="{3:.1f}" text-anchor="middle">{4}</text>)",
                  pixel, top, bottom, bottom + 16, label);
  }
  return marks;
}

Html left_axis(const Scale& y, double left, double right) {
  Html marks;
  for (const auto& [pixel, label] : ticks_of(y, 22)) {
    marks += html(R"(<path class="grid" d="M{0:.1f} {1:.1f}H{2:.1f}"/>)"
                  R"(<text x="{3:.1f}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
                  left, pixel, right, left - 8, label);
  }
  return marks;
}

Html level_line(std::string_view style, const Scale& x, double pixel, std::string_view tooltip) {
  return html(R"(<path class="level {}" d="M{:.1f} {:.1f}H{:.1f}"><title>{}</title></path>)", style,
              x.from, pixel, x.to, tooltip);
}

Html svg(int width, double height, std::string_view description, const Html& marks) {
  return html(
      "<svg class=\"{}\" viewBox=\"0 0 {} {:.0f}\" role=\"img\" aria-label=\"{}\">{}</svg>\n",
      width == page_width ? "wide" : "half", width, height, description, marks);
}

}  // namespace plait::report
