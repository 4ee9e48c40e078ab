#include "train/trace.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "comm/hosts.h"
#include "report/lanes.h"
#include "train/wording.h"

namespace plait {
namespace {

using Time = std::chrono::system_clock::time_point;

constexpr int trace_version = 1;

// A viewer draws the events of one thread only if they do not overlap.
struct Track {
  Activity::Kind kind = Activity::Kind::compute;
  Time free_from;
};

const char* name_of(Activity::Kind kind) {
  constexpr std::array names = {"compute", "transfer", "wait"};
  return names.at(static_cast<std::size_t>(kind));
}

std::size_t track_for(const Activity& activity, std::vector<Track>& tracks) {
  auto track = std::ranges::find_if(tracks, [&](const Track& candidate) {
    return candidate.kind == activity.kind && candidate.free_from <= activity.begin;
  });
  if (track == tracks.end()) track = tracks.insert(track, {.kind = activity.kind});
  track->free_from = activity.end;
  return track - tracks.begin();
}

std::string label(std::string_view what, int rank, std::size_t track, std::string_view name) {
  return text(R"({{"ph": "M", "name": "{}", "pid": {}, "tid": {}, "args": {{"name": "{}"}}}})",
              what, rank, track, name);
}

std::int64_t load_of(std::span<const MicroBatch> inputs, const Mesh& mesh, int rank) {
  std::int64_t elements = 0;
  for (const MicroBatch& micro_batch : inputs) {
    for (const auto& [name, array] : micro_batch) elements += std::ssize(array.values);
  }
  if (mesh.tp_shares.empty()) return elements;
  return elements * mesh.tp_shares[place_of(mesh, rank % rank_count(mesh)).tp];
}

double microseconds(Time::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

}  // namespace

std::string trace_total(std::span<const Activity> timeline, std::span<const MicroBatch> inputs,
                        const Mesh& mesh, int rank) {
  std::chrono::duration<double> computed{};
  for (const Activity& activity : timeline) {
    if (activity.kind == Activity::Kind::compute) computed += activity.end - activity.begin;
  }
  return text(R"({{"ph": "M", "name": "process_labels", "pid": {}, "tid": 0, )"
              R"("args": {{"labels": {}, "compute_seconds": {:.6f}, "load": {}}}}})",
              rank, nlohmann::json(host_name()).dump(), computed.count(),
              load_of(inputs, mesh, rank));
}

std::string trace_events(std::vector<Activity> timeline, const Mesh& mesh, int rank, Time origin,
                         std::int64_t most_events) {
  if (std::ssize(timeline) > most_events) {
    const auto length = [](const Activity& activity) { return activity.end - activity.begin; };
    std::ranges::nth_element(timeline, timeline.begin() + most_events, std::greater(), length);
    timeline.resize(most_events);
  }
  std::ranges::stable_sort(timeline, {}, &Activity::begin);

  std::vector<Track> tracks = {{.kind = Activity::Kind::compute}, {.kind = Activity::Kind::wait}};
  std::vector<std::string> events = {
      label("process_name", rank, 0, report::title_of_rank(mesh, rank))};
  for (const Activity& activity : timeline) {
    events.push_back(text(
        R"({{"ph": "X", "name": {}, "cat": "{}", "pid": {}, "tid": {}, "ts": {:.3f}, "dur": {:.3f}}})",
        nlohmann::json(activity.name).dump(), name_of(activity.kind), rank,
        track_for(activity, tracks) + 1, microseconds(activity.begin - origin),
        microseconds(activity.end - activity.begin)));
  }
  for (std::size_t track = 0; track < tracks.size(); ++track) {
    events.push_back(label("thread_name", rank, track + 1, name_of(tracks[track].kind)));
  }
  return join(events, ",\n");
}

std::string trace_file(std::span<const std::string> events, std::int64_t step) {
  return text(R"({{"otherData": {{"version": {}, "step": {}}}, "traceEvents": [{}]}})"
              "\n",
              trace_version, step, "\n" + join(events, ",\n") + "\n");
}

}  // namespace plait
