#include "report/curves.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "report/chart.h"
#include "report/page.h"

namespace plait::report {
namespace {

constexpr int width = 473;
constexpr double height = 190;
constexpr std::size_t most_points = 200;
constexpr std::size_t most_dots = 40;

struct Plot {
  Scale x = {.quantity = Quantity::count, .from = 52, .to = width - 14};
  Scale y = {.from = height - 24, .to = 8};
};

// Consecutive samples that are drawn as one point.
struct Bin {
  double first_step = 0;
  double last_step = 0;
  double least = 0;
  double mean = 0;
  double most = 0;

  [[nodiscard]] double step() const { return (first_step + last_step) / 2; }
};

std::vector<Bin> bins_of(std::span<const Sample> series, std::size_t most) {
  const std::size_t count = std::min(series.size(), most);
  std::vector<Bin> bins;
  for (std::size_t bin = 0; bin < count; ++bin) {
    const std::size_t first = bin * series.size() / count;
    const auto samples = series.subspan(first, ((bin + 1) * series.size() / count) - first);
    const auto [lowest, highest] = std::ranges::minmax(samples, {}, &Sample::value);
    double sum = 0;
    for (const Sample& sample : samples) sum += sample.value;
    bins.push_back({.first_step = samples.front().step,
                    .last_step = samples.back().step,
                    .least = lowest.value,
                    .mean = sum / static_cast<double>(samples.size()),
                    .most = highest.value});
  }
  return bins;
}

// A plot with room for all the samples, of which there must be one.
Plot plot_around(const Series& samples) {
  const auto [first, last] = std::ranges::minmax(samples, {}, &Sample::step);
  const auto [least, most] = std::ranges::minmax(samples, {}, &Sample::value);
  const double margin =
      std::max({(most.value - least.value) / 16, std::abs(most.value) / 1000, 1e-6});

  Plot plot;
  plot.x.low = std::max(first.step - 1, 0.0);
  plot.x.high = std::max(last.step, plot.x.low + 1);
  plot.y.low = least.value - margin;
  plot.y.high = most.value + margin;
  return plot;
}

Html axes(const Plot& plot) {
  return left_axis(plot.y, plot.x.from, plot.x.to) +
         bottom_axis(plot.x, plot.y.from, plot.y.from + 4);
}

// The means, over a band from the least to the most, in which one step's spike still shows.
Html line(const Plot& plot, const Series& series) {
  const auto points = [&](const std::vector<Bin>& bins, double Bin::* value) {
    std::string list;
    for (const Bin& bin : bins) {
      list += text("{:.1f},{:.1f} ", plot.x(bin.step()), plot.y(bin.*value));
    }
    return list;
  };
  const std::vector<Bin> bins = bins_of(series, most_points);
  Html marks = html(R"(<polyline class="line" points="{}"/>)", points(bins, &Bin::mean));
  if (bins.size() == series.size()) return marks;
  return html(R"(<polygon class="range" points="{}{}"/>{})", points(bins, &Bin::most),
              points({bins.rbegin(), bins.rend()}, &Bin::least), marks);
}

// They hold the tooltips. On a long curve they would hide the line, so they show only if pointed
// at.
Html dots(const Plot& plot, const Series& series, std::string_view name) {
  const std::string_view style = series.size() > most_dots ? "hidden" : "dot";
  const auto value = [&](double number) { return readable(number, plot.y.quantity); };
  Html marks;
  for (const Bin& bin : bins_of(series, most_dots)) {
    const std::string tooltip =
        bin.first_step == bin.last_step
            ? text("step {:.0f}: {} {}", bin.first_step, name, value(bin.mean))
            : text("steps {:.0f} to {:.0f}: mean {} {}, from {} to {}", bin.first_step,
                   bin.last_step, name, value(bin.mean), value(bin.least), value(bin.most));
    marks += html(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="3"><title>{}</title></circle>)",
                  style, plot.x(bin.step()), plot.y(bin.mean), tooltip);
  }
  return marks;
}

Html curve(const Plot& plot, const Series& series, std::string_view style, std::string_view name) {
  return html(R"(<g class="{}">{}{}</g>)", style, line(plot, series), dots(plot, series, name));
}

Html curve_key(const Series& series, std::string_view meaning) {
  return key("measured",
             text("{}{}", meaning, series.size() > most_points ? ", mean and range" : ""));
}

}  // namespace

Html loss_chart(const History& history) {
  Series both = history.loss;
  both.insert(both.end(), history.eval_loss.begin(), history.eval_loss.end());
  if (both.empty()) return note("No loss was recorded.");

  const Plot plot = plot_around(both);
  Html keys = curve_key(history.loss, "training");
  Html marks = axes(plot) + curve(plot, history.loss, "measured", "loss");
  if (!history.eval_loss.empty()) {
    keys += key("held-out", "evaluation");
    marks += curve(plot, history.eval_loss, "held-out", "evaluation loss");
  }
  return legend(keys) + svg(width, height, "Loss by step", marks);
}

Html throughput_chart(const History& history, double forecast_tokens_per_second) {
  const Series& measured = history.tokens_per_second;
  if (measured.empty()) return note("No step was timed.");

  Plot plot = plot_around(measured);
  plot.y.quantity = Quantity::count;
  plot.y.low = 0;
  plot.y.high = 1.05 * std::max(plot.y.high, forecast_tokens_per_second);

  const Html forecast = level_line(
      "expected", plot.x, plot.y(forecast_tokens_per_second),
      text("forecast: {} tokens/s", readable(forecast_tokens_per_second, Quantity::count)));
  return legend(curve_key(measured, "measured") + key("expected", "forecast")) +
         svg(width, height, "Tokens a second, by step",
             axes(plot) + forecast + curve(plot, measured, "measured", "tokens/s"));
}

}  // namespace plait::report
