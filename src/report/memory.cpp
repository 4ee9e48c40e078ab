#include "report/memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "report/occupancy.h"
#include "report/page.h"

namespace plait::report {
namespace {

constexpr double height = 200;

struct Layer {
  Content content;
  std::string_view name;
};

// From the bottom up, the steadiest first.
constexpr std::array<Layer, 4> layers = {{{Content::weights, "weights"},
                                          {Content::optimizer, "optimizer"},
                                          {Content::gradients, "gradients"},
                                          {Content::activations, "activations"}}};

std::string size(double bytes) { return readable(bytes, Quantity::bytes); }

// From the axis up to `tops`, which has the bytes at each pixel of the time axis.
Html area(std::string_view style, std::string_view tooltip, std::span<const double> tops,
          const Scale& time, const Scale& y) {
  std::string path = text("M{:.0f} {:.0f}", time.from, y.from);
  double last = y.from;
  for (int pixel = 0; pixel < std::ssize(tops); ++pixel) {
    const double top = std::round(2 * y(tops[pixel])) / 2;
    if (std::exchange(last, top) != top) path += text("H{:.0f}V{}", time.from + pixel, top);
  }
  return html(R"(<path class="{}" d="{}H{:.0f}V{:.0f}"><title>{}</title></path>)", style, path,
              time.from + std::ssize(tops), y.from, tooltip);
}

Html named_level(std::string_view style, std::string_view name, double bytes, const Scale& time,
                 const Scale& y) {
  return level_line(style, time, y(bytes), text("{}: {}", name, size(bytes)));
}

}  // namespace

Html memory_chart(const ReportSubject& subject, std::span<const double> measured_peaks,
                  const Scale& time) {
  const RunPlan& plan = subject.plan;
  const int rank = plan.fullest_rank;
  const int stage = place_of(subject.program.mesh, rank % rank_count(subject.program.mesh)).pp;
  if (stage >= std::ssize(subject.forecast)) return note("There is no forecast.");

  // The forecast may end before the axis, which it shares with the measured step.
  const int pixels =
      std::clamp<int>(std::lround(time(plan.step.seconds) - time.from), 1, step_pixels);
  const std::vector<Occupancy> held = occupancy_over_step(
      subject.program, stage, subject.forecast[stage], time.high * pixels / step_pixels, pixels);
  const Occupancy peak = std::ranges::max(held, {}, &Occupancy::total);
  const Footprint& footprint = plan.fullest;
  const Bytes overhead = footprint.total() - footprint.block() + footprint.gaps;
  const double total = overhead + peak.total();

  // A budget far above the peak would flatten the chart.
  const bool shows_budget = plan.budget > 0 && plan.budget < 2 * total;
  const double measured = rank < std::ssize(measured_peaks) ? measured_peaks[rank] : 0;
  const Scale y{
      .quantity = Quantity::bytes,
      .high = 1.06 * std::max<double>({total, measured, shows_budget ? plan.budget : 1.0}),
      .from = height - 24,
      .to = 8};

  std::vector<double> tops(pixels, overhead);
  Html keys = key("overhead", text("overhead {}", size(overhead)));
  Html marks = area("overhead", "the process, its other ranks, kernels' scratch, buffers and gaps",
                    tops, time, y);
  for (const auto& [content, name] : layers) {
    for (int pixel = 0; pixel < pixels; ++pixel) tops[pixel] += held[pixel][content];
    const std::string label = text("{} {}", name, size(peak[content]));
    if (peak[content] > 0) keys += key(name, label);
    marks = area(name, label + " at the peak", tops, time, y) + marks;  // behind the lower ones
  }
  if (measured > 0) {
    keys += key("level peak", text("measured peak {}", size(measured)));
    marks += named_level("peak", "measured peak", measured, time, y);
  }
  if (shows_budget) {
    keys += key("level budget", "budget");
    marks += named_level("budget", "budget", plan.budget, time, y);
  }

  const std::string offloads =
      footprint.offloaded > 0 ? text(", and offloads {}", size(footprint.offloaded)) : "";
  return legend(keys) +
         svg(page_width, height, "Memory over one step, by kind",
             left_axis(y, time.from, time.to) + bottom_axis(time, y.from, y.from + 4) + marks) +
         note(text("Rank {} has the least room. By the forecast it peaks at {} of {}{}. The sizes "
                   "above are those at the peak.",
                   rank, size(total), size(plan.budget), offloads));
}

}  // namespace plait::report
