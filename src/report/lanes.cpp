#include "report/lanes.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "compile/schedule.h"
#include "plan/cluster.h"
#include "report/fields.h"

namespace plait::report {
namespace {

Work work_of(Phase phase) {
  switch (phase) {
    case Phase::forward: return Work::forward;
    case Phase::backward: return Work::backward;
    case Phase::weight: return Work::weight;
    default: return Work::update;
  }
}

Span span_of(const Graph& graph, const ForecastSpan& forecast) {
  Span span{.begin = forecast.begin, .end = forecast.end};
  if (forecast.kind == ForecastSpan::Kind::compute) {
    span.work = work_of(graph.nodes[forecast.instruction.subject].phase);
    span.micro_batch = forecast.instruction.micro_batch;
  } else {
    span.work = forecast.kind == ForecastSpan::Kind::wait ? Work::wait : Work::transfer;
  }
  return span;
}

// The task is a name's last word, as in "matmul B3". What happens once a step has none.
Span compute_named(std::string_view name) {
  const std::string_view task = name.substr(name.rfind(' ') + 1);
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::weight}) {
    if (!task.starts_with(letter_of(phase))) continue;
    Span span{.work = work_of(phase)};
    std::from_chars(task.data() + 1, task.data() + task.size(), span.micro_batch);
    if (span.micro_batch >= 0) return span;
  }
  return {.work = Work::update};
}

std::optional<Span> span_of(const Json& event) {
  const std::optional<double> begin = number_in(event, "ts");
  const std::optional<double> length = number_in(event, "dur");
  if (!(begin >= 0 && length >= 1e-3)) return std::nullopt;

  Span span;
  const std::string category = string_in(event, "cat");
  if (category == "compute") {
    span = compute_named(string_in(event, "name"));
  } else if (category == "wait" || category == "transfer") {
    span.work = category == "wait" ? Work::wait : Work::transfer;
  } else {
    return std::nullopt;
  }

  constexpr double microsecond = 1e-6;
  span.begin = *begin * microsecond;
  span.end = (*begin + *length) * microsecond;
  return span;
}

std::optional<RankTotal> total_of(const Json& event) {
  const auto args = event.find("args");
  if (args == event.end()) return std::nullopt;
  const std::optional<double> seconds = number_in(*args, "compute_seconds");
  if (!seconds) return std::nullopt;
  return RankTotal{.host = string_in(*args, "labels"),
                   .compute_seconds = *seconds,
                   .load = number_in(*args, "load").value_or(0)};
}

}  // namespace

double Lane::compute_seconds() const {
  double seconds = 0;
  for (const Span& span : spans) {
    if (is_compute(span.work)) seconds += span.end - span.begin;
  }
  return seconds;
}

double end_of(const Lanes& lanes) {
  double end = 0;
  for (const Lane& lane : lanes) {
    for (const Span& span : lane.spans) end = std::max(end, span.end);
  }
  return end;
}

Lanes forecast_lanes(const Graph& graph, const ForecastTimeline& forecast) {
  Lanes lanes;
  for (int rank = 0; rank < std::ssize(forecast); ++rank) {
    lanes.push_back({.rank = rank});
    for (const ForecastSpan& span : forecast[rank])
      lanes.back().spans.push_back(span_of(graph, span));
  }
  return lanes;
}

std::string title_of_rank(const Mesh& mesh, int rank) {
  std::string title = text("rank {}", rank);
  if (rank >= rank_count(mesh)) title += text(", island {}", rank / rank_count(mesh));
  const Place place = place_of(mesh, rank % rank_count(mesh));
  for (const Axis axis : all_axes) {
    if (mesh[axis] > 1) title += text(", {} {}", name_of(axis), place[axis]);
  }
  return title;
}

Trace read_trace(const Path& path, const Mesh& mesh) {
  Trace trace;
  std::map<int, std::vector<Span>> spans;

  // Each event is taken as it ends, and then dropped, because a trace may be huge or lack its end.
  const auto take = [&](int depth, Json::parse_event_t parsed, const Json& record) {
    if (parsed != Json::parse_event_t::object_end) return true;
    if (depth == 1) trace.step = number_in(record, "step");
    if (depth != 2) return true;

    const double process = number_in(record, "pid").value_or(-1);
    if (process < 0 || process >= most_devices) return false;
    const auto rank = static_cast<int>(process);
    if (const auto total = total_of(record)) trace.totals[rank] = *total;
    const bool is_known = rank < rank_count(mesh) || trace.totals.contains(rank);
    if (const auto span = span_of(record); span && is_known) spans[rank].push_back(*span);
    return false;
  };
  trace.is_whole = Json::parse(open_records(path), take, /*allow_exceptions=*/false).is_object();

  for (auto& [rank, own] : spans) trace.lanes.push_back({.rank = rank, .spans = std::move(own)});
  for (const Lane& lane : trace.lanes) {
    trace.totals.try_emplace(lane.rank, RankTotal{.compute_seconds = lane.compute_seconds()});
  }
  return trace;
}

}  // namespace plait::report
