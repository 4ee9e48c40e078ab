#include "report/timeline.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "report/bars.h"
#include "report/page.h"
#include "report/straggler.h"

namespace plait::report {
namespace {

constexpr std::size_t most_lanes = 16;  // of each kind
constexpr int heading_height = 24;
constexpr int lane_height = 30;
constexpr int bar_height = 20;
constexpr int transfer_height = 3;
constexpr int least_for_tooltip = 8;  // pixels

struct Look {
  std::string_view style;
  std::string_view meaning;
  std::string_view letter;
};

Look look_of(Work work) {
  constexpr std::array<Look, 6> looks = {{{"forward", "forward", "F"},
                                          {"backward", "backward", "B"},
                                          {"weight", "weight gradients", "W"},
                                          {"update", "prepare and update", "U"},
                                          {"wait", "waiting"},
                                          {"transfer", "transfer in flight"}}};
  return looks.at(static_cast<std::size_t>(work));
}

std::string seconds(double number) { return readable(number, Quantity::seconds); }

// Evenly spread from the first to the last, and with the straggler among them.
std::set<std::size_t> lanes_to_draw(const Lanes& lanes, std::optional<int> straggler) {
  std::set<std::size_t> chosen;
  const auto slow = std::ranges::find(lanes, straggler.value_or(-1), &Lane::rank);
  if (slow != lanes.end()) chosen.insert(slow - lanes.begin());
  const std::size_t count = lanes.size() <= most_lanes ? lanes.size() : most_lanes - chosen.size();
  for (std::size_t index = 0; index < count; ++index) {
    chosen.insert(index * (lanes.size() - 1) / std::max<std::size_t>(count - 1, 1));
  }
  return chosen;
}

// A blank pixel parts these. Anywhere else it would read as waiting.
bool are_touching_tasks(const Bar& first, const Bar& second) {
  return first.left + first.width == second.left && is_compute(first.span.work) &&
         is_compute(second.span.work);
}

// A tooltip, and where there is room the task's name, so that colour is not the only sign.
Html wide_bar(const Bar& bar, int top, int height, int gap) {
  const auto& [work, micro_batch, begin, end] = bar.span;
  const Look look = look_of(work);
  const std::string number = micro_batch == whole_step ? "" : std::to_string(micro_batch);
  Html marks = html(R"(<rect class="{}" x="{}" y="{}" width="{}" height="{}">)"
                    R"(<title>{}{}{}: {} to {}</title></rect>)",
                    look.style, bar.left, top, bar.width - gap, height, look.meaning,
                    number.empty() ? "" : ", micro-batch ", number, seconds(begin), seconds(end));

  const std::string label = text("{}{}", look.letter, number);
  if (!label.empty() && bar.width >= 4 + (7 * std::ssize(label))) {
    marks +=
        html(R"(<text class="task" x="{}" y="14">{}</text>)", bar.left + (bar.width / 2), label);
  }
  return marks;
}

// Draws from the top down.
class TimelineChart {
 public:
  TimelineChart(const Mesh& mesh, const Scale& time) : mesh_(mesh), time_(time) {}

  void add_forecast(const Lanes& lanes) {
    const auto chosen = lanes_to_draw(lanes, std::nullopt);
    add_heading("Forecast", lanes, chosen.size());
    const int peers = rank_count(mesh_) / mesh_.pp;
    for (const std::size_t index : chosen) {
      const int first = lanes[index].rank * peers;
      add_lane(lanes[index], lanes[index].compute_seconds(), "rank",
               peers == 1 ? text("rank {}", first) : text("ranks {}–{}", first, first + peers - 1),
               text("pipeline rank {}", lanes[index].rank));
    }
  }

  void add_trace(const Trace& trace, std::optional<int> straggler) {
    const auto chosen = lanes_to_draw(trace.lanes, straggler);
    add_heading(trace.step ? text("Measured, step {:.0f}", *trace.step) : "Measured", trace.lanes,
                chosen.size());
    for (const std::size_t index : chosen) {
      const Lane& lane = trace.lanes[index];
      const bool is_slow = lane.rank == straggler;
      add_lane(lane, trace.totals.at(lane.rank).compute_seconds, is_slow ? "straggler" : "rank",
               text("rank {}{}", lane.rank, is_slow ? " (slow)" : ""),
               title_of_rank(mesh_, lane.rank));
    }
  }

  [[nodiscard]] Html finish() const {
    Html keys;
    for (const Work work : seen_) keys += key(look_of(work).style, look_of(work).meaning);
    const Html column =
        html(R"(<text x="{}" y="16" text-anchor="end">computes</text>)", page_width);
    return legend(keys) + svg(page_width, top_ + 22, "What each rank does over one step",
                              bottom_axis(time_, heading_height, top_) + column + marks_);
  }

 private:
  void add_heading(std::string_view name, const Lanes& lanes, std::size_t drawn) {
    length_ = end_of(lanes);
    const std::string part =
        drawn < lanes.size() ? text(" ({} of {} rows)", drawn, lanes.size()) : "";
    marks_ += html(R"(<text class="heading" y="{}">{}: {}{}</text>)", top_ + 16, name,
                   seconds(length_), part);
    top_ += heading_height;
  }

  void add_lane(const Lane& lane, double computes, std::string_view style, std::string_view name,
                std::string_view tooltip) {
    marks_ += html(R"svg(<g transform="translate({:.0f} {})">)svg"
                   R"(<text class="{}" x="-8" y="14" text-anchor="end">{}<title>{}</title></text>)"
                   R"(<g class="lane">{}</g>)"
                   R"(<text x="{:.0f}" y="14" text-anchor="end">{}<title>{}</title></text></g>)"
                   "\n",
                   time_.from, top_, style, name, tooltip, bars(lane), page_width - time_.from,
                   percent(length_ > 0 ? computes / length_ : 0), seconds(computes));
    top_ += lane_height;
  }

  Html bars(const Lane& lane) {
    Html marks;
    std::map<Work, std::string> slivers;  // one path for each kind takes far fewer bytes
    const std::vector<Bar> all = bars_of(lane, time_.high, step_pixels);
    for (const Bar& bar : all) {
      const Work work = bar.span.work;
      seen_.insert(work);
      const int top = work == Work::transfer ? bar_height + 2 : 0;
      const int height = work == Work::transfer ? transfer_height : bar_height;
      if (bar.width >= least_for_tooltip) {
        const bool is_parted = &bar != &all.back() && are_touching_tasks(bar, *std::next(&bar));
        marks += wide_bar(bar, top, height, is_parted ? 1 : 0);
      } else {
        slivers[work] += text("M{} {}h{}v{}H{}", bar.left, top, bar.width, height, bar.left);
      }
    }
    for (const auto& [work, path] : slivers) {
      marks += html(R"(<path class="{}" d="{}"><title>{}</title></path>)", look_of(work).style,
                    path, look_of(work).meaning);
    }
    return marks;
  }

  Mesh mesh_;
  Scale time_;

  Html marks_;
  std::set<Work> seen_;
  int top_ = 0;
  double length_ = 0;  // of the step under the last heading
};

Html blame(const Straggler& straggler) {
  const auto& [rank, host, own, usual] = straggler;
  return warning(
      text("Rank {}{} is a straggler: it computes for {}, {} longer than is usual among "
           "the ranks of its stage ({}).",
           rank, host.empty() ? "" : " on " + host, seconds(own), percent((own / usual) - 1),
           seconds(usual)));
}

}  // namespace

Html timeline_chart(const Lanes& forecast, const Trace& trace, const Mesh& mesh,
                    const Scale& time) {
  const std::optional<Straggler> straggler = find_straggler(trace, mesh);
  TimelineChart chart(mesh, time);
  if (!forecast.empty()) chart.add_forecast(forecast);
  if (!trace.lanes.empty()) {
    chart.add_trace(trace, straggler ? std::optional(straggler->rank) : std::nullopt);
  }

  Html body = straggler ? blame(*straggler) + chart.finish() : chart.finish();
  if (trace.lanes.empty()) return body + note("No step has been measured.");
  if (!trace.is_whole) return body + note("The trace is cut short, so ranks may lack their ends.");

  const auto is_thinned = [&](const Lane& lane) {
    return lane.compute_seconds() < 0.98 * trace.totals.at(lane.rank).compute_seconds;
  };
  if (std::ranges::none_of(trace.lanes, is_thinned)) return body;
  return body + note("The trace keeps only its longest events, so some computing is left blank.");
}

}  // namespace plait::report
